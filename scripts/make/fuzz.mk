# SPDX-License-Identifier: GPL-2.0

.PHONY: fuzz

fuzz: ## Fuzz the lab's parsers and the drivers' decoders, for a minute each
	@scripts/fuzz
