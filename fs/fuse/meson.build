fuse_needs = [server_dep, formats_dep, libfuse]
fuse = static_library('fuse',
  'caller.c', 'draft.c', 'forget.c', 'growth.c', 'handle.c', 'hint.c', 'inode.c', 'ioctl.c',
  'mount.c', 'mountpoint.c', 'op.c', 'operations.c', 'stop.c',
  'file/content.c', 'file/reader.c', 'file/safetensors.c', 'file/virtual.c', 'file/writer.c',
  'namespace/edit.c', 'namespace/folders.c', 'namespace/lookup.c', 'namespace/subfolder.c',
  'namespace/symlink.c', 'namespace/xattr.c',
  'sys/events.c', 'sys/inquiry.c', 'sys/texts.c',
  dependencies: fuse_needs,
)
fuse_dep = declare_dependency(link_with: fuse, dependencies: fuse_needs)
