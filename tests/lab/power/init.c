// SPDX-License-Identifier: GPL-2.0
/*
 * All the user space of the lab's POWER guest: Debian has none that is big-endian.
 *
 * It speaks the protocol of tests/lab/control, one call at a time, and has the
 * commands of commands.c built in. The kernel passes its settings in the
 * environment: lab_driver and lab_parameters describe the driver, lab_load asks
 * for it, and lab_handle is that of an eHCA.
 */

#define _GNU_SOURCE
#include <endian.h>
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#include "commands.h"

#define MAX_WORDS 8

enum kind { READY, REQUEST, EXEC, STDIN, CANCEL, STDOUT, STDERR, EXIT };

struct __attribute__((packed)) header {
	uint64_t channel;
	uint8_t kind;
	uint32_t length;
};

static FILE *line_in, *line_out;

static void send_frame(uint64_t channel, enum kind kind, const void *payload, size_t length)
{
	struct header header = { channel, kind, htole32(length) };

	fwrite(&header, sizeof(header), 1, line_out);
	fwrite(payload, 1, length, line_out);
	if (fflush(line_out))
		err(1, "cannot reach the launcher");
}

static void execute(uint64_t channel, char *payload, size_t length)
{
	char *words[MAX_WORDS], *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);
	int count = 0;
	uint8_t status;

	if (!out)
		err(1, "cannot run a command");
	for (char *word = payload; word < payload + length && count < MAX_WORDS;
	     word += strlen(word) + 1)
		words[count++] = word;
	status = run_command(words, count, out);
	fclose(out);
	send_frame(channel, status ? STDERR : STDOUT, text, size);
	send_frame(channel, EXIT, &status, sizeof(status));
	free(text);
}

static void serve(void)
{
	struct header header;

	while (fread(&header, sizeof(header), 1, line_in)) {
		size_t length = le32toh(header.length);
		char *payload = calloc(length + 1, 1);

		if (!payload || fread(payload, 1, length, line_in) != length)
			err(1, "cannot read a frame");
		if (header.kind == EXEC)
			execute(header.channel, payload, length);
		free(payload);
	}
}

static void mount_at(const char *path, const char *type)
{
	mkdir(path, 0755);
	if (mount(type, path, type, 0, NULL))
		err(1, "cannot mount %s", path);
}

int main(void)
{
	char *adapter[] = { "add-adapter", "lhca@1", getenv("lab_handle") };
	char *load[] = { "load" };
	struct termios settings;
	int line;

	mount_at("/dev", "devtmpfs");
	mount_at("/proc", "proc");
	mount_at("/sys", "sysfs");
	mount_at("/sys/kernel/debug", "debugfs");
	mount_at("/sys/kernel/config", "configfs");
	if (adapter[2] && run_command(adapter, 3, stderr))
		errx(1, "cannot add the adapter's node");
	if (getenv("lab_load") && run_command(load, 1, stderr))
		errx(1, "cannot load the driver");

	line = open("/dev/hvc1", O_RDWR | O_NOCTTY);
	if (line < 0 || tcgetattr(line, &settings))
		err(1, "cannot open the line to the launcher");
	cfmakeraw(&settings);
	tcsetattr(line, TCSANOW, &settings);
	line_in = fdopen(line, "r");
	line_out = fdopen(dup(line), "w");

	send_frame(0, READY, "", 0);
	serve();
	errx(1, "the launcher has gone");
}
