# Only libfuse's headers are needed to build: the library is loaded at run time.
libfuse = dependency('fuse3', version: '>= 3.10', include_type: 'system',
  required: get_option('fuse'),
)
have_fuse = libfuse.found()

fuse_needs = [server_dep, formats_dep]
fuse_sources = files('left_out.c', 'mountpoint.c')
if have_fuse
  fuse_needs += declare_dependency(
    dependencies: libfuse.partial_dependency(compile_args: true, includes: true),
    compile_args: '-DFUSE_USE_VERSION=35',
  )
  fuse_sources = files(
    'caller.c', 'draft.c', 'growth.c', 'handle.c', 'hint.c', 'inode.c', 'ioctl.c', 'libfuse.c',
    'mount.c', 'mountpoint.c', 'negotiation.c', 'op.c', 'operations.c', 'rebase.c', 'report.c',
    'file/content.c', 'file/locks.c', 'file/reader.c', 'file/safetensors.c', 'file/virtual.c',
    'file/writer.c',
    'namespace/edit.c', 'namespace/folders.c', 'namespace/lookup.c', 'namespace/subfolder.c',
    'namespace/symlink.c', 'namespace/xattr.c',
    'sys/events.c', 'sys/inquiry.c', 'sys/texts.c',
  )
endif
fuse = static_library('fuse', fuse_sources, dependencies: fuse_needs)
fuse_dep = declare_dependency(link_with: fuse, dependencies: fuse_needs)

summary('Mount', have_fuse ? 'libfuse ' + libfuse.version() : 'left out: it needs libfuse 3.10')
