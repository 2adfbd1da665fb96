# SPDX-License-Identifier: GPL-2.0

.PHONY: compare

compare: ## Compare the Rust ib_mthca with the C one on all four cards, under KERNEL
	@scripts/compare --kernel "$$KERNEL"
