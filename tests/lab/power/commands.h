/* SPDX-License-Identifier: GPL-2.0 */
#ifndef COMMANDS_H
#define COMMANDS_H

#include <stdint.h>
#include <stdio.h>

/* Returns the exit status. After a failure, `out` has the reason. */
uint8_t run_command(char **words, int count, FILE *out);

#endif
