// SPDX-License-Identifier: GPL-2.0
/*
 * The commands of the lab's POWER guest.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/klog.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "commands.h"

#define SYSLOG_ACTION_READ_ALL 3

static char buffer[1 << 18];

/* Closes a file, and passes on the outcome of the work that was done with it. */
static int finish(int file, int status)
{
	int error = errno;

	if (file >= 0)
		close(file);
	errno = error;
	return status;
}

static int store(const char *path, const void *bytes, size_t length)
{
	int file = open(path, O_WRONLY);

	return finish(file, file < 0 || write(file, bytes, length) < 0 ? -1 : 0);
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

/* Prints how many lines of a file match an extended regular expression. */
static int do_count(char **words, FILE *out)
{
	regex_t pattern;
	int count = 0;
	FILE *file;

	if (regcomp(&pattern, words[0], REG_EXTENDED | REG_NEWLINE | REG_NOSUB)) {
		errno = EINVAL;
		return -1;
	}
	file = fopen(words[1], "r");
	while (file && fgets(buffer, sizeof(buffer), file))
		count += !regexec(&pattern, buffer, 0, NULL, 0);
	regfree(&pattern);
	if (!file)
		return -1;
	fprintf(out, "%d\n", count);
	return fclose(file);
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

static int do_mkdir(char **words, FILE *)
{
	return mkdir(words[0], 0755);
}

static int do_link(char **words, FILE *)
{
	return symlink(words[0], words[1]);
}

static int do_rm(char **words, FILE *)
{
	return remove(words[0]);
}

static int insert(const char *module, const char *parameters)
{
	int file;

	snprintf(buffer, sizeof(buffer), "/%s.ko", module);
	file = open(buffer, O_RDONLY);
	return finish(file, file < 0 ? -1 : syscall(SYS_finit_module, file, parameters, 0));
}

static int do_insmod(char **words, FILE *)
{
	return insert(words[0], "");
}

static int do_rmmod(char **words, FILE *)
{
	return syscall(SYS_delete_module, words[0], O_NONBLOCK);
}

static int do_load(char **, FILE *)
{
	return insert(getenv("lab_driver"), getenv("lab_parameters"));
}

static int do_unload(char **, FILE *out)
{
	return do_rmmod((char *[]){ basename(getenv("lab_driver")) }, out);
}

static uint32_t add_to_crc(uint32_t crc, uint8_t byte)
{
	crc ^= (uint32_t)byte << 24;
	for (int bit = 0; bit < 8; bit++)
		crc = crc << 1 ^ (crc >> 31 ? 0x04c11db7 : 0);
	return crc;
}

/* Copies at most `limit` bytes, unless `to` is -1, and prints what cksum(1) would of them. */
static int pump(int from, int to, size_t limit, FILE *out)
{
	uint32_t crc = 0;
	size_t total = 0;

	while (total < limit) {
		ssize_t length = read(from, buffer, MIN(sizeof(buffer), limit - total));

		if (!length)
			break;
		if (length < 0 || (to != -1 && write(to, buffer, length) != length))
			return -1;
		for (ssize_t i = 0; i < length; i++)
			crc = add_to_crc(crc, buffer[i]);
		total += length;
	}
	for (size_t rest = total; rest; rest >>= 8)
		crc = add_to_crc(crc, rest);
	fprintf(out, "%u %zu\n", ~crc, total);
	return 0;
}

static int pump_random(int to, const char *bytes, FILE *out)
{
	int from = open("/dev/urandom", O_RDONLY);

	return finish(from, from < 0 ? -1 : pump(from, to, strtoul(bytes, NULL, 0), out));
}

static int do_cksum(char **words, FILE *out)
{
	int file = open(words[0], O_RDONLY);

	return finish(file, file < 0 ? -1 : pump(file, -1, SIZE_MAX, out));
}

static int do_fill(char **words, FILE *out)
{
	int file = open(words[0], O_WRONLY);

	return finish(file, file < 0 ? -1 : pump_random(file, words[1], out) ?: fsync(file));
}

static int parse_address(const char *text, struct sockaddr_in *address)
{
	address->sin_family = AF_INET;
	errno = EINVAL;
	return inet_aton(text, &address->sin_addr) ? 0 : -1;
}

/* Returns a TCP socket that is connected to ADDRESS PORT. */
static int dial(char **words)
{
	struct sockaddr_in address = { .sin_port = htons(atoi(words[1])) };
	int line = parse_address(words[0], &address) ?: socket(AF_INET, SOCK_STREAM, 0);

	if (line >= 0 && connect(line, (struct sockaddr *)&address, sizeof(address)))
		return finish(line, -1);
	return line;
}

static int do_receive(char **words, FILE *out)
{
	int line = dial(words);

	return finish(line, line < 0 ? -1 : pump(line, -1, SIZE_MAX, out));
}

static int do_send(char **words, FILE *out)
{
	int line = dial(words);

	return finish(line, line < 0 ? -1 : pump_random(line, words[2], out));
}

static int configure(const char *interface, const char *address, bool up)
{
	struct ifreq request = {};
	int control, status;

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", interface);
	if (parse_address(address, (struct sockaddr_in *)&request.ifr_addr))
		return -1;
	control = socket(AF_INET, SOCK_DGRAM, 0);
	status = ioctl(control, SIOCSIFADDR, &request) ?: ioctl(control, SIOCGIFFLAGS, &request);
	request.ifr_flags = (request.ifr_flags & ~IFF_UP) | (up ? IFF_UP : 0);
	status = status ?: ioctl(control, SIOCSIFFLAGS, &request);
	return finish(control, status);
}

static int do_ifup(char **words, FILE *)
{
	return configure(words[0], words[1], true);
}

static int do_ifdown(char **words, FILE *)
{
	return configure(words[0], "0.0.0.0", false);
}

/* Appends a property to the `length` bytes of a request for /proc/powerpc/ofdt. */
static int add_property(int length, const char *name, const void *value, size_t size)
{
	length += sprintf(buffer + length, " %s %zu ", name, size);
	memcpy(buffer + length, value, size);
	return length + size;
}

/* Adds a node to the device tree as dynamic partitioning does. A handle of 0 is left out. */
static int do_add_adapter(char **words, FILE *)
{
	uint64_t handle = htobe64(strtoull(words[1], NULL, 0));
	int length = sprintf(buffer, "add_node /%.64s", words[0]);

	length = add_property(length, "name", "lhca", sizeof("lhca"));
	length = add_property(length, "compatible", "IBM,lhca", sizeof("IBM,lhca"));
	if (handle)
		length = add_property(length, "ibm,hca-handle", &handle, sizeof(handle));
	return store("/proc/powerpc/ofdt", buffer, length);
}

/* Describes one page of 16 GiB as firmware does. The kernel has booted, so it takes no notice. */
static int do_add_huge_page(char **words, FILE *)
{
	unsigned long start = strtoul(words[0], NULL, 0);
	uint64_t reg[] = { htobe64(start), htobe64(16UL << 30) };
	uint32_t log_count = 0;
	int length = sprintf(buffer, "add_node /memory@%lx", start);

	length = add_property(length, "name", "memory", sizeof("memory"));
	length = add_property(length, "device_type", "memory", sizeof("memory"));
	length = add_property(length, "reg", reg, sizeof(reg));
	length = add_property(length, "ibm,expected#pages", &log_count, sizeof(log_count));
	return store("/proc/powerpc/ofdt", buffer, length);
}

static const struct command {
	const char *name, *usage;
	int arguments;
	int (*run)(char **words, FILE *out);
} commands[] = {
	{ "add-adapter", " NODE HANDLE", 2, do_add_adapter },
	{ "add-huge-page", " ADDRESS", 1, do_add_huge_page },
	{ "cat", " FILE", 1, do_cat },
	{ "cksum", " FILE", 1, do_cksum },
	{ "count", " PATTERN FILE", 2, do_count },
	{ "dmesg", "", 0, do_dmesg },
	{ "fill", " FILE BYTES", 2, do_fill },
	{ "ifdown", " INTERFACE", 1, do_ifdown },
	{ "ifup", " INTERFACE ADDRESS", 2, do_ifup },
	{ "insmod", " MODULE", 1, do_insmod },
	{ "link", " TARGET NAME", 2, do_link },
	{ "load", "", 0, do_load },
	{ "ls", " FOLDER", 1, do_ls },
	{ "mkdir", " FOLDER", 1, do_mkdir },
	{ "receive", " ADDRESS PORT", 2, do_receive },
	{ "rm", " PATH", 1, do_rm },
	{ "rmmod", " MODULE", 1, do_rmmod },
	{ "send", " ADDRESS PORT BYTES", 3, do_send },
	{ "unload", "", 0, do_unload },
	{ "write", " FILE TEXT", 2, do_write },
	{},
};

uint8_t run_command(char **words, int count, FILE *out)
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
