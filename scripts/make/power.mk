# SPDX-License-Identifier: GPL-2.0

.PHONY: power

power: ## Build a big-endian POWER kernel with Rust, and the drivers for it
	@$(with_lib) setup_power; cross_build power powerpc modules; \
		say "kernel:  $$CACHE/kernels/power/vmlinux.plain"; say "modules: $$BUILD/modules/power"
