# SPDX-License-Identifier: GPL-2.0

.PHONY: bench bench-scaling

bench: ## Count what the drivers spend on each call, beside the C ib_mthca
	@tests/bench/run

bench-scaling: ## The same for creating up to 60,000 objects, which takes far longer
	@tests/bench/run --parts scaling --boots 1 --name scaling
