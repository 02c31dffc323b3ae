fuse = declare_dependency(
  dependencies: dependency('fuse3', version: '>= 3.14', include_type: 'system'),
  compile_args: '-DFUSE_USE_VERSION=314',
)
mount_sources = files(
  'attach.c', 'batch.c', 'call.c', 'caller.c', 'client.c', 'draft.c', 'edit.c', 'folders.c',
  'forget.c', 'growth.c', 'handle.c', 'hint.c', 'inode.c', 'ioctl.c', 'item.c', 'lookup.c', 'metrics.c', 'mount.c',
  'mountpoint.c', 'op.c', 'operations.c', 'reader.c', 'stop.c', 'sys.c', 'texts.c', 'windows.c', 'writer.c',
  'sys_answer.c', 'sys_clues.c', 'sys_events.c', 'sys_inquiry.c', 'sys_pins.c', 'sys_spans.c',
  'sys_status.c', 'sys_waiters.c',
  'sys_topology.c', 'xattr.c',
  'bundle.c', 'content.c', 'subfolder.c', 'symlink.c', 'view.c',
)

mount_sources += files('hold.c', 'item_read.c', 'item_write.c')
