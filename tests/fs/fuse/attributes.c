/* The extended attributes of keys. */
#include "tests/harness/harness.h"

static void plain_file_is_a_vector_of_bytes(void **state)
{
	struct node *a = node_alone("");
	const char *path = at(a, "1/x");

	publish_text(path, "12345");
	assert_string_equal(attribute(path, "dtype"), "uint8");
	assert_string_equal(attribute(path, "shape"), "5");
	assert_string_equal(attribute(path, "dead"), "0");
	assert_string_equal(attribute(path, "device"), "cpu");
	assert_string_equal(attribute(path, "owner"), "a");
	assert_string_equal(attribute(path, "holders"), "a");
	assert_string_equal(attribute(path, "transport"), "local");
}

static void every_listed_attribute_can_be_read(void **state)
{
	struct node *a = node_alone("");
	const char *path = at(a, "1/x");
	char names[1024];

	publish_text(path, "x");
	int size = must(listxattr(path, names, sizeof(names)));

	assert_int_equal(listxattr(path, NULL, 0), size);
	assert_non_null(memmem(names, size, "user.tensorfs.dtype", sizeof("user.tensorfs.dtype")));
	for (const char *name = names; name < names + size; name += strlen(name) + 1)
		must(getxattr(path, name, NULL, 0));
	assert_errno(getxattr(path, "user.tensorfs.dtype", names, 2), ERANGE);
	assert_errno(getxattr(path, "user.tensorfs.colour", names, sizeof(names)), ENODATA);
}

static void tensor_of_the_library_shows_its_type_on_another_node(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs_tensor source = host_bytes(pattern_make(12, 1), 12);

	assert_ok(tensorfs_describe(TENSORFS_BFLOAT16, SHAPE(2, 3), &source.desc));
	source.desc.flags = TENSORFS_DEAD;
	assert_ok(tensorfs_put(client_connect(nodes.a), "1", "t", &source, NULL));
	assert_string_equal(attribute(at(nodes.b, "1/t"), "dtype"), "bfloat16");
	assert_string_equal(attribute(at(nodes.b, "1/t"), "shape"), "2,3");
	assert_string_equal(attribute(at(nodes.b, "1/t"), "dead"), "1");
	assert_string_equal(attribute(at(nodes.b, "1/t"), "owner"), "a");
	assert_file_pattern(at(nodes.b, "1/t"), 12, 1);
}

static void type_set_on_an_open_file_is_published_with_it(void **state)
{
	struct cluster nodes = cluster_pair("");
	struct tensorfs *fs = client_connect(nodes.b);
	int fd = open_to_write(at(nodes.a, "1/t"));

	must(fd_set_attribute(fd, "dtype", "float32"));
	must(fd_set_attribute(fd, "shape", "2,3"));
	must(fd_set_attribute(fd, "dead", "1"));
	must(fd_write_pattern(fd, 24, 1));
	must(close(fd));
	struct tensorfs_tensor tensor = view_on(fs, "1", "t", TENSORFS_AUTO);

	assert_desc(&tensor.desc, TENSORFS_FLOAT32, SHAPE(2, 3));
	assert_int_equal(tensor.desc.flags, TENSORFS_DEAD);
	assert_pattern(tensor.data, 24, 1);
}

static void type_can_be_set_on_a_published_key(void **state)
{
	struct cluster nodes = cluster_pair("");

	publish_pattern(at(nodes.a, "1/t"), 48, 1);
	must(set_attribute(at(nodes.b, "1/t"), "dtype", "int64"));
	assert_string_equal(attribute(at(nodes.a, "1/t"), "dtype"), "int64");
	assert_string_equal(attribute(at(nodes.a, "1/t"), "shape"), "6");
	must(set_attribute(at(nodes.a, "1/t"), "shape", "3,2"));
	assert_string_equal(attribute(at(nodes.b, "1/t"), "shape"), "3,2");
	assert_file_pattern(at(nodes.b, "1/t"), 48, 1);
}

static void type_that_does_not_fit_the_bytes_is_refused(void **state)
{
	static const char *const refused[][2] = {
		{ "dtype", "float32" }, { "dtype", "float33" },
		{ "shape", "7" },	{ "shape", "2,x" },
		{ "shape", "-2,-3" },	{ "shape", "9223372036854775811,2" },
		{ "dead", "maybe" },	{ "ttl", "soon" },
	};
	struct node *a = node_alone("");
	const char *path = at(a, "1/t");

	publish_text(path, "123456");
	for (size_t i = 0; i < COUNT_OF(refused); i++)
		check_errno(PLACE(refused[i][1]), set_attribute(path, refused[i][0], refused[i][1]),
			    EINVAL);
	assert_string_equal(attribute(path, "dtype"), "uint8");
	assert_string_equal(attribute(path, "shape"), "6");
}

static void file_that_ends_up_unlike_its_shape_is_not_published(void **state)
{
	struct node *a = node_alone("");
	int fd = open_to_write(at(a, "1/misshapen"));

	must(fd_set_attribute(fd, "shape", "2,3"));
	fd_write_text(fd, "12345");
	close(fd);
	assert_eventually(sys_has_event(a, "misshapen"));
	assert_settles(a, 0);
	assert_absent(at(a, "1/misshapen"));
}

static void facts_about_a_key_cannot_be_set(void **state)
{
	struct node *a = node_alone("");

	publish_text(at(a, "1/x"), "x");
	assert_int_equal(set_attribute(at(a, "1/x"), "owner", "z"), -1);
	assert_int_equal(set_attribute(at(a, "1/x"), "transport", "tcp"), -1);
	assert_string_equal(attribute(at(a, "1/x"), "owner"), "a");
}

static void ttl_reads_back_in_seconds(void **state)
{
	struct node *a = node_alone("");
	int fd = open_to_write(at(a, "1/x"));

	must(fd_set_attribute(fd, "ttl", "3600"));
	must(close(fd));
	assert_file_text(at(a, "1/x"), "");
	assert_in_range(strtol(attribute(at(a, "1/x"), "ttl"), NULL, 10), 3000, 3600);
}

static void reader_becomes_a_holder_but_not_the_owner(void **state)
{
	struct cluster nodes = cluster_trio("");

	write_pattern(at(nodes.a, "1/w"), MIB, 1);
	assert_file_pattern(at(nodes.b, "1/w"), MIB, 1);
	assert_becomes(attribute(at(nodes.c, "1/w"), "holders"), "a,b");
	assert_string_equal(attribute(at(nodes.b, "1/w"), "owner"), "a");
}

int main(void)
{
	const struct CMUnitTest cases[] = {
		cmocka_unit_test(plain_file_is_a_vector_of_bytes),
		cmocka_unit_test(every_listed_attribute_can_be_read),
		cmocka_unit_test(tensor_of_the_library_shows_its_type_on_another_node),
		cmocka_unit_test(type_set_on_an_open_file_is_published_with_it),
		cmocka_unit_test(type_can_be_set_on_a_published_key),
		cmocka_unit_test(type_that_does_not_fit_the_bytes_is_refused),
		cmocka_unit_test(file_that_ends_up_unlike_its_shape_is_not_published),
		cmocka_unit_test(facts_about_a_key_cannot_be_set),
		cmocka_unit_test(ttl_reads_back_in_seconds),
		cmocka_unit_test(reader_becomes_a_holder_but_not_the_owner),
	};

	return cases_run(cases, COUNT_OF(cases), 0);
}
