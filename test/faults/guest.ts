import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { build } from 'esbuild';
import { REPO, startGuest } from '../lab/labs.js';

/**
 * As on a Kubernetes node, a top-level cgroup has the `io` controller. Emulated, each use of a Secret's passphrase would take
 * many seconds, so the driver's `cryptsetup` gives Argon2 less memory.
 */
const PREPARE = `
  modprobe dm-crypt
  mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
  echo +io >/sys/fs/cgroup/cgroup.subtree_control
  mkdir -p /sys/fs/cgroup/pods
  folder=$(mktemp -d /run/faults.XXXX)
  cat >$folder/site.mjs
  echo '#!/bin/bash
  exec /usr/sbin/cryptsetup "\${@/#--pbkdf-memory=*/--pbkdf-memory=64}"' >$folder/cryptsetup
  chmod +x $folder/cryptsetup
  echo $folder`;

/** Starts the guest, and gives it a site's program as one file, since compiling there takes minutes. */
export async function prepareGuest(program: string) {
  const guest = await startGuest();
  const { outputFiles } = await build({
    entryPoints: [program],
    bundle: true,
    write: false,
    platform: 'node',
    format: 'esm',
    define: { 'import.meta.url': JSON.stringify(pathToFileURL(program).href) },
    banner: { js: "const require = (await import('node:module')).createRequire(import.meta.url);" },
  });
  const { stdout: folder } = await guest.run(['bash', '-ec', PREPARE], { input: outputFiles[0].text });
  return {
    prefix: [join(REPO, 'test/lab/rigs/vm-lab.sh'), 'exec', guest.dir, '--'],
    program: ['sh', '-c', 'PATH=$0:$PATH exec node $0/site.mjs "$1"', folder],
    logFolder: folder,
    copyLogs: (to: string) =>
      guest.run(['sh', '-c', 'cat "$0"/*.log', folder], { stdout: { file: to }, reject: false }),
  };
}
