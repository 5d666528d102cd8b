import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { type Finding, MountTable } from '@hawser/sdk';
import { failure, ok, warning } from './findings.js';

const CAP_SYS_ADMIN = 1n << 21n;

/** The programs that the engine runs, by the package that has them. */
const NEEDED = {
  'util-linux': ['blkid', 'lsblk', 'mount', 'unshare'],
  e2fsprogs: ['mkfs.ext4', 'e2fsck', 'dumpe2fs', 'resize2fs'],
};
const OPTIONAL = { xfsprogs: ['mkfs.xfs', 'xfs_growfs'], 'btrfs-progs': ['mkfs.btrfs', 'btrfs', 'btrfstune'] };

/** What any back end needs of the machine that mounts its volumes. */
export function checkHost(kubeletDir: string | undefined): Finding[] {
  const table = (): MountTable => new MountTable(readFileSync('/proc/self/mountinfo', 'utf8'));
  return [
    checkRights(),
    checkTools('tools for ext4', NEEDED, failure),
    checkTools('tools for XFS and btrfs', OPTIONAL, warning),
    ...(kubeletDir === undefined ? [] : [checkPropagation(kubeletDir, table())]),
  ];
}

/** The same folders as the engine searches. */
export function searchPath(): string {
  return `${process.env.PATH ?? ''}:/usr/sbin:/sbin`;
}

export function isInstalled(program: string): boolean {
  return searchPath()
    .split(':')
    .some((folder) => existsSync(join(folder, program)));
}

function checkRights(): Finding {
  const capabilities = /^CapEff:\s+(\w+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  if (process.geteuid?.() === 0 && (BigInt(`0x${capabilities}`) & CAP_SYS_ADMIN) !== 0n) {
    return ok('rights', 'Root, with CAP_SYS_ADMIN.');
  }
  return warning('rights', ['This user cannot mount.', 'Run Hawser as root. In a container, make it privileged.']);
}

function checkTools(check: string, packages: Record<string, string[]>, report: typeof failure): Finding {
  const missing = Object.values(packages)
    .flat()
    .filter((program) => !isInstalled(program));
  if (missing.length === 0) return ok(check, `Found ${Object.keys(packages).join(' and ')}.`);
  const wanted = Object.entries(packages).filter(([, programs]) =>
    programs.some((program) => missing.includes(program)),
  );
  return report(check, [`Missing: ${missing.join(', ')}.`, `Install ${wanted.map(([name]) => name).join(' and ')}.`]);
}

/** If a mount does not propagate to kubelet, the pod writes into the empty folder below it, and not to its volume. */
export function checkPropagation(kubeletDir: string, table: MountTable): Finding {
  const check = 'mount propagation';
  const pods = join(kubeletDir, 'pods');
  if (!existsSync(pods))
    return failure(check, [`${pods} does not exist.`, "Give kubelet's --root-dir as --kubelet-dir."]);
  let path = realpathSync(pods);
  while (path !== '/' && !table.at(path)) path = dirname(path);
  if (table.at(path)?.shared) return ok(check, `${pods} is on a shared mount.`);
  return failure(check, [
    `${pods} is on ${path}, which is not a shared mount, so pods may not see their volumes.`,
    `In a pod, mount it with mountPropagation: Bidirectional. On a host, run \`mount --make-rshared ${path}\`.`,
  ]);
}
