# SPDX-License-Identifier: GPL-2.0
#
# Turns rust/rdma/layout.list into C whose assembly shows each size and offset.

BEGIN { print "#include <linux/kbuild.h>\n#include \"bindings.h\"\nstatic void __used layout(void) {" }
/^[a-z]/ {
	printf "DEFINE(size:%s, sizeof(struct %s));\n", $1, $1
	printf "DEFINE(align:%s, __alignof__(struct %s));\n", $1, $1
	for (i = 2; i <= NF; i++)
		printf "DEFINE(offset:%s:%s, offsetof(struct %s, %s));\n", $1, $i, $1, $i
}
END { print "}" }
