// SPDX-License-Identifier: GPL-2.0
/*
 * All the user space of the lab's POWER guest: Debian has none that is big-endian.
 *
 * It speaks the protocol of tests/lab/control, one call at a time, and has a
 * few commands built in; see `commands`. The kernel passes its settings in the
 * environment: lab_handle is the adapter's, and lab_load asks for the driver.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <endian.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#define DRIVER "/ib_ehca.ko"
#define MAX_WORDS 8
#define SYSLOG_ACTION_READ_ALL 3

enum kind { READY, REQUEST, EXEC, STDIN, CANCEL, STDOUT, STDERR, EXIT };

struct __attribute__((packed)) header {
	uint64_t channel;
	uint8_t kind;
	uint32_t length;
};

static FILE *line_in, *line_out;
static char buffer[1 << 18];

static void send_frame(uint64_t channel, enum kind kind, const void *payload, size_t length)
{
	struct header header = { channel, kind, htole32(length) };

	fwrite(&header, sizeof(header), 1, line_out);
	fwrite(payload, 1, length, line_out);
	if (fflush(line_out))
		err(1, "cannot reach the launcher");
}

static int store(const char *path, const void *bytes, size_t length)
{
	int file = open(path, O_WRONLY);
	int status = file < 0 || write(file, bytes, length) < 0 ? -1 : 0;

	if (file >= 0)
		close(file);
	return status;
}

/* Each command writes its output to `out`, and fails with -1 and errno. */

static int do_cat(char **words, FILE *out)
{
	int file = open(words[0], O_RDONLY);
	ssize_t length;

	if (file < 0)
		return -1;
	while ((length = read(file, buffer, sizeof(buffer))) > 0)
		fwrite(buffer, 1, length, out);
	close(file);
	return length;
}

static int do_ls(char **words, FILE *out)
{
	DIR *folder = opendir(words[0]);

	if (!folder)
		return -1;
	for (struct dirent *entry; (entry = readdir(folder));)
		if (entry->d_name[0] != '.')
			fprintf(out, "%s\n", entry->d_name);
	return closedir(folder);
}

static int do_write(char **words, FILE *)
{
	int length = snprintf(buffer, sizeof(buffer), "%s\n", words[1]);

	return store(words[0], buffer, length);
}

static int do_dmesg(char **, FILE *out)
{
	int length = klogctl(SYSLOG_ACTION_READ_ALL, buffer, sizeof(buffer));

	return length < 0 || fwrite(buffer, 1, length, out) != (size_t)length ? -1 : 0;
}

static int do_load(char **, FILE *)
{
	int file = open(DRIVER, O_RDONLY);
	int status = file < 0 ? -1 : syscall(SYS_finit_module, file, "", 0);

	if (file >= 0)
		close(file);
	return status;
}

static int do_unload(char **, FILE *)
{
	return syscall(SYS_delete_module, "ib_ehca", O_NONBLOCK);
}

static int do_ifup(char **words, FILE *)
{
	struct ifreq request = {};
	struct sockaddr_in *address = (struct sockaddr_in *)&request.ifr_addr;
	int control, status;

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", words[0]);
	address->sin_family = AF_INET;
	if (!inet_aton(words[1], &address->sin_addr)) {
		errno = EINVAL;
		return -1;
	}
	control = socket(AF_INET, SOCK_DGRAM, 0);
	status = ioctl(control, SIOCSIFADDR, &request) ?: ioctl(control, SIOCGIFFLAGS, &request);
	request.ifr_flags |= IFF_UP;
	status = status ?: ioctl(control, SIOCSIFFLAGS, &request);
	close(control);
	return status;
}

/* Adds a node to the device tree as dynamic partitioning does. A handle of 0 is left out. */
static int do_add_adapter(char **words, FILE *)
{
	uint64_t handle = htobe64(strtoull(words[1], NULL, 0));
	int length = snprintf(buffer, PATH_MAX, "add_node /%.64s name 5 lhca%c compatible 9 IBM,lhca%c",
			      words[0], 0, 0);

	if (handle) {
		length += sprintf(buffer + length, " ibm,hca-handle %zu ", sizeof(handle));
		memcpy(buffer + length, &handle, sizeof(handle));
		length += sizeof(handle);
	}
	return store("/proc/powerpc/ofdt", buffer, length);
}

static const struct command {
	const char *name, *usage;
	int arguments;
	int (*run)(char **words, FILE *out);
} commands[] = {
	{ "add-adapter", " NODE HANDLE", 2, do_add_adapter },
	{ "cat", " FILE", 1, do_cat },
	{ "dmesg", "", 0, do_dmesg },
	{ "ifup", " INTERFACE ADDRESS", 2, do_ifup },
	{ "load", "", 0, do_load },
	{ "ls", " FOLDER", 1, do_ls },
	{ "unload", "", 0, do_unload },
	{ "write", " FILE TEXT", 2, do_write },
	{},
};

/* Returns the exit status. After a failure, `out` has the reason. */
static uint8_t run(char **words, int count, FILE *out)
{
	const struct command *command;

	for (command = commands; command->name; command++) {
		if (count != command->arguments + 1 || strcmp(words[0], command->name))
			continue;
		if (!command->run(words + 1, out))
			return 0;
		fprintf(out, "%s: %m\n", command->name);
		return 1;
	}
	fputs("a POWER guest has only these commands:\n", out);
	for (command = commands; command->name; command++)
		fprintf(out, "  %s%s\n", command->name, command->usage);
	return 127;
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
	status = run(words, count, out);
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
	char *adapter[] = { "lhca@1", getenv("lab_handle") };
	struct termios settings;
	int line;

	mount_at("/dev", "devtmpfs");
	mount_at("/proc", "proc");
	mount_at("/sys", "sysfs");
	mount_at("/sys/kernel/debug", "debugfs");
	if (adapter[1] && do_add_adapter(adapter, stdout))
		err(1, "cannot add the adapter's node");
	if (getenv("lab_load") && do_load(NULL, stdout))
		err(1, "cannot load " DRIVER);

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
