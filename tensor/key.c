#include "tensor/key.h"

#include <errno.h>
#include <string.h>

int tfs_step_name_check(const char *name, struct tfs_why *why)
{
	if (strnlen(name, TENSORFS_STEP_MAX + 1) > TENSORFS_STEP_MAX)
		return tfs_fail(why, -ENAMETOOLONG, "a step's name may have at most %d bytes",
				TENSORFS_STEP_MAX);
	if (!*name || *name == '.' || strchr(name, '/'))
		return tfs_fail(
			why, -EINVAL,
			"'%s' cannot name a step: use a number, or a name that has no slash and no leading dot",
			name);
	return 0;
}

int tfs_key_check(const char *key, struct tfs_why *why)
{
	if (strnlen(key, TENSORFS_KEY_MAX + 1) > TENSORFS_KEY_MAX)
		return tfs_fail(why, -ENAMETOOLONG,
				"key '%.40s...' is too long; the limit is %d bytes", key,
				TENSORFS_KEY_MAX);
	if (!*key)
		return tfs_fail(why, -EINVAL, "the key is empty; give the tensor a name");
	return 0;
}

bool tfs_step_is_numbered(const char *name)
{
	return *name && !name[strspn(name, "0123456789")];
}

/* What the escape at `text` stands for, or NUL if there is none. */
static char unescaped(const char *text)
{
	if (text[0] != '%' || text[1] != '2')
		return '\0';
	switch (text[2]) {
	case 'F':
		return '/';
	case 'E':
		return '.';
	case '5':
		return '%';
	default:
		return '\0';
	}
}

bool tfs_name_is_reserved(const char *name)
{
	static const char *const reserved[] = { ".", "..", ".abort", ".npy", ".safetensors" };

	for (size_t i = 0; i < TFS_COUNT(reserved); i++)
		if (!strcmp(name, reserved[i]))
			return true;
	return false;
}

size_t tfs_key_folder_length(const char *key)
{
	const char *slash = strrchr(key, '/');

	return !slash || *key == '/' || !slash[1] || strstr(key, "//") ? 0 : (size_t)(slash - key);
}

bool tfs_key_is_in(const char *key, const char *folder)
{
	size_t length = strlen(folder);

	return !strncmp(key, folder, length) && key[length] == '/' && tfs_key_folder_length(key);
}

const char *tfs_key_leaf(const char *key)
{
	size_t length = tfs_key_folder_length(key);

	return length ? key + length + 1 : key;
}

/* No more than it must, so that a file is listed under the name that it was given. */
static void escape(const char *key, bool is_reserved, char *name)
{
	if (is_reserved) {
		name = stpcpy(name, "%2E");
		key++;
	}
	for (; *key; key++) {
		if (*key == '/')
			name = stpcpy(name, "%2F");
		else if (unescaped(key))
			name = stpcpy(name, "%25");
		else
			*name++ = *key;
	}
	*name = '\0';
}

void tfs_key_to_name(const char *key, char *name)
{
	escape(key, tfs_name_is_reserved(key), name);
}

void tfs_leaf_to_name(const char *leaf, char *name)
{
	escape(leaf, !strcmp(leaf, ".") || !strcmp(leaf, ".."), name);
}

int tfs_key_append_name(char *key, size_t capacity, const char *name)
{
	size_t length = strlen(key);

	for (; *name && length + 1 < capacity; length++) {
		char letter = unescaped(name);

		key[length] = *name;
		if (letter)
			key[length] = letter;
		name += letter ? 3 : 1;
	}
	key[length] = '\0';
	return *name ? -ENAMETOOLONG : 0;
}
