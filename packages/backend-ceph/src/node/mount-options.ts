import { InvalidArgument, type Logger } from '@hawser/sdk';
import type { CEPHFS_MOUNTERS } from '../config.js';
import { readIfPresent } from '../read-if-present.js';

function named(...lists: string[]): RegExp {
  return new RegExp(`^(${lists.join(' ').replaceAll(' ', '|')})(=[\\w.:|/+-]+)?$`);
}

const BOTH = named('sync dirsync');

const TAKEN_BY = {
  kernel: named(
    '(no)?(acl asyncreaddir copyfrom crc dcache dirstat fsc ino32 pagecache poolperm quotadf rbytes require_active_mds',
    'sparseread tcp_nodelay wsync cephx_require_signatures cephx_sign_messages) abort_on_full caps_max',
    'caps_wanted_delay_(min max) crush_location ip iversion lazytime mount_timeout ms_mode osd_idle_ttl',
    'osd_request_timeout osdkeepalive rasize read_from_replica readdir_max_(bytes entries) rsize rxbounce snapdirname',
    'write_congestion_kb wsize',
  ),
  // `ms_mode=secure` is a kernel option. It asks for encryption, so it is translated to ceph-fuse's own setting.
  fuse: named('allow_other default_permissions max_(readahead write background) ms_mode=(prefer-)?secure'),
};

const SELINUX = /^(fs|def|root)?context=("[\w:.,-]+"|[\w:.-]+)$/;

/**
 * Ignored options: Hawser sets them itself, or they mean nothing to CephFS. Classes written for other drivers have
 * them.
 */
const LEFT_OUT = named('recover_session (no)?share name fs fsid mds_namespace mon_addr conf (no)?discard debug');

/**
 * Debian 13 builds ceph-fuse on libfuse 3, which refuses `big_writes` and `nonempty`, and ends a mount with `max_read`
 * at its first request. A mount works without them on libfuse 2 too.
 */
const LIBFUSE_2 = named('big_writes max_read nonempty');

/** The mount options that take effect with this mounter. One that only the other mounter takes is left out. */
export function appliedOptions(
  mounter: (typeof CEPHFS_MOUNTERS)[number],
  options: readonly string[] = [],
  hasSelinux = (): boolean => readIfPresent('/proc/filesystems').includes('selinuxfs'),
): string[] {
  return options.filter((option) => {
    if (SELINUX.test(option)) return hasSelinux();
    if (BOTH.test(option) || TAKEN_BY[mounter].test(option)) return true;
    if ([LEFT_OUT, LIBFUSE_2, ...Object.values(TAKEN_BY)].some((known) => known.test(option))) return false;
    throw new InvalidArgument(
      `CephFS does not take the mount option "${nameOf(option)}" as it is written. Correct or remove it. An option that ` +
        'Hawser does not know can go in the parameter "kernelMountOptions" or "fuseMountOptions".',
    );
  });
}

/** For the options of `fuseMountOptions`, which otherwise go to ceph-fuse as they are. */
export function withoutLibfuse2(options: readonly string[], log: Logger): string[] {
  return options.filter((option) => {
    if (!LIBFUSE_2.test(option)) return true;
    log.warn(`The option "${nameOf(option)}" in "fuseMountOptions" is left out, because libfuse 3 does not take it.`);
    return false;
  });
}

/** An option without its value, which may be a secret. */
export function nameOf(option: string): string {
  return option.replace(/=.*/s, '');
}
