# SPDX-License-Identifier: GPL-2.0
#
# EHCA_MAILBOX=y   ib_ehca also binds to the lab's PCI mailbox
# TEST_MODULES=y   also build the modules in tests/modules

# The library crates hold no state and are linked into each module, so one
# insmod loads a driver, and no stale library can be loaded against it.
libraries := mad support rdma
library-objects := $(foreach crate,$(libraries),rust/$(crate)/$(crate).o) \
	rust/support/shims.o rust/rdma/shims.o

rustflags-y += $(foreach crate,$(libraries),-L $(obj)/rust/$(crate))
rustflags-$(EHCA_MAILBOX) += --cfg ehca_mailbox

CFLAGS_rust/support/shims.o = -DIB_RUST_VERSION='"$(shell $(src)/scripts/version)"'

# $(call uses,OBJECT,CRATES): the crate in OBJECT may name those crates.
define uses
$(obj)/$(1): $(foreach crate,$(2),$(obj)/rust/$(crate)/$(crate).o)
RUSTFLAGS_$(1) += $(addprefix --extern ,$(2))
endef

# $(call module,NAME,ROOT): a module whose C or Rust source is ROOT.
define module
obj-m += $(1).o
$(1)-y := $(basename $(2)).o
ifeq ($(suffix $(2)),.rs)
$(1)-y += $(library-objects)
$(call uses,$(basename $(2)).o,$(libraries))
endif
endef

$(foreach crate,$(libraries),$(eval \
	RUSTFLAGS_rust/$(crate)/$(crate).o += --emit=metadata=$(obj)/rust/$(crate)/lib$(crate).rmeta))
$(eval $(call uses,rust/rdma/rdma.o,mad support))

$(foreach driver,mthca ehca,$(eval $(call module,ib_$(driver),rust/$(driver)/$(driver).rs)))
targets += $(library-objects)
# They belong to no one module, and kbuild cannot pass rustc the names of several.
$(addprefix $(obj)/,$(library-objects)): private modname-multi :=

ifeq ($(TEST_MODULES),y)
test-roots := $(foreach name,$(notdir $(wildcard $(src)/tests/modules/*)), \
	$(wildcard $(addprefix $(src)/tests/modules/$(name)/$(name),.c .rs)))
$(foreach root,$(test-roots),$(eval \
	$(call module,$(basename $(notdir $(root))),$(root:$(src)/%=%))))
endif

include $(src)/scripts/Makefile.bindgen
