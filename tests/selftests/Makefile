# SPDX-License-Identifier: GPL-2.0
#
#   make OUT=FOLDER                        builds each src/NAME.c as FOLDER/NAME
#   make OUT=FOLDER INSTALL_PATH=... KSRC=... install
#                                          a collection for run_kselftest.sh

here := $(dir $(lastword $(MAKEFILE_LIST)))
ifeq ($(OUT),)
$(error set OUT to the folder for the programs)
endif

CFLAGS ?= -O2 -g
override CFLAGS += -std=gnu17 -D_GNU_SOURCE -Wall -Wextra -Werror -pthread
LDLIBS := -Wl,--as-needed -lrdmacm -libverbs -libumad

programs := $(patsubst $(here)src/%.c,$(OUT)/%,$(wildcard $(here)src/*.c))
# The tests proper are the scripts that source the library.
scripts := $(shell grep -l '^\. .*/lib\.sh"$$' $(here)*/*.sh)
tests := $(sort $(notdir $(scripts)))
collection := $(INSTALL_PATH)/ib-rust

all: $(programs)

$(OUT)/%: $(here)src/%.c $(wildcard $(here)src/*.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $< $(LDLIBS)

# A collection is one folder, so there the library is beside the tests.
install: all
	$(if $(INSTALL_PATH),,$(error set INSTALL_PATH to the folder to install into))
	$(if $(KSRC),,$(error set KSRC to a Linux source tree, for its test runner))
	mkdir -p "$(collection)" "$(INSTALL_PATH)/kselftest"
	cp -R $(addprefix $(here),lib lib.sh run.sh settings) $(scripts) $(programs) "$(collection)"
	cd "$(collection)" && sed -i 's|/\.\./lib\.sh"$$|/lib.sh"|' $(tests)
	cd "$(KSRC)/tools/testing/selftests" && \
		cp run_kselftest.sh "$(INSTALL_PATH)" && \
		cp kselftest/runner.sh kselftest/ktap_helpers.sh kselftest/prefix.pl \
			"$(INSTALL_PATH)/kselftest"
	cd "$(INSTALL_PATH)" && touch kselftest-list.txt && \
		sed -i '/^ib-rust:/d' kselftest-list.txt && \
		printf 'ib-rust:%s\n' $(tests) >>kselftest-list.txt

.PHONY: all install
