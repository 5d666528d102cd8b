import { constants } from 'node:os';
import { CommandFailed } from '@hawser/sdk';
import { expect, it } from '@jest/globals';
import { KernelFailed, explain } from '../src/failures.js';

it.each([
  ['2.1', "The ZFS modules are not loaded.\nTry running '/sbin/modprobe zfs' as root to load them."],
  ['2.3', "The ZFS modules cannot be auto-loaded.\nTry running 'modprobe zfs' as root to manually load them."],
])('knows how OpenZFS %s says that its module is missing', (_release, stderr) => {
  const failure = new CommandFailed('zfs', { stdout: '', stderr, exitCode: 1 });
  expect(explain(failure)).toMatchObject({ code: 'Unavailable', message: expect.stringContaining('modprobe zfs"') });
});

it.each([
  'nsenter: failed to execute zfs: No such file or directory',
  "nsenter: reassociate to namespace 'ns/mnt' failed: Operation not permitted",
  'nsenter: cannot open /proc/1/ns/mnt: Permission denied',
])('says what the node and the pod need after "%s"', (stderr) => {
  const failure = new CommandFailed('nsenter', { stdout: '', stderr, exitCode: 1 });
  expect(explain(failure)).toMatchObject({ code: 'Unavailable', message: expect.stringContaining('Install OpenZFS') });
});

it.each([
  ['ENODEV', 'Unavailable'],
  ['EAGAIN', 'Unavailable'],
  ['ENXIO', 'Unavailable'],
  ['ENOSPC', 'NoSpace'],
  ['EDQUOT', 'NoSpace'],
  ['EBUSY', 'InUse'],
  ['EPERM', 'PermissionDenied'],
  ['EACCES', 'PermissionDenied'],
  ['EROFS', 'Refused'],
  ['EMFILE', 'Internal'],
])("gives the kernel's %s the type %s", (errno, code) => {
  expect(explain(new KernelFailed('destroying tank/v', constants.errno[errno]))).toMatchObject({ code });
});
