# SPDX-License-Identifier: GPL-2.0

.PHONY: doc

doc: ## Write the crates' rustdoc and the manual to build/, and compile the examples
	@scripts/rust-api doc
	@scripts/in-tree sphinx-build -q -d /build/doctrees Documentation build/manual
	@echo "# The manual starts at build/manual/index.html"
