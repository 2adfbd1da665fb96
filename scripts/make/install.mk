# SPDX-License-Identifier: GPL-2.0
#
# Installation and packages. Documentation/install.rst explains the variables.

.PHONY: deb install install-dkms modules_install uninstall install-selftests

deb: ## Build the DKMS package, and one of modules for DEBIAN_KERNEL
	@scripts/deb

install: ## Install the modules in build/, the fallback to the C driver and the tools
	@scripts/install tools modules

install-dkms: ## Install the source for DKMS, the fallback and the tools, on any distribution
	@scripts/install tools dkms

modules_install: ## Install the modules alone, with no fallback
	@scripts/install modules

uninstall: ## Remove what install, install-dkms and modules_install have put in place
	@scripts/install uninstall

install-selftests: ## Install the kselftest collection in INSTALL_PATH (default: build/kselftest)
	@$(with_lib) setup_kernel; mkdir -p -- "$${INSTALL_PATH:=$$O/kselftest}"; \
		in_tree --rw "$$(realpath -- "$$INSTALL_PATH")" /out make -s -C tests/selftests \
			OUT=/build/programs-amd64 KSRC=/cache/linux INSTALL_PATH=/out install
