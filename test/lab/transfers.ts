// Volumes with known contents, and what must be the same in any copy of them.
import { randomBytes } from 'node:crypto';
import { PassThrough } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { execa } from 'execa';
import { scratch } from './labs.js';

export const MIB = 2 ** 20;

/** Holes, owners, modes, links, extended attributes, an ACL, and names that are awkward for tar. */
const FILL = `cd "$1"; mkdir -p a/b "sp ace" empty; head -c 3000000 /dev/urandom >a/b/big; echo small >small
ln small a/hard; ln -s ../small a/soft; ln -s /etc/passwd absolute; ln -s ./files relative; mkfifo fifo
truncate -s 40M sparse; echo middle | dd of=sparse bs=1M seek=20 conv=notrunc status=none
chown 1234:70000 small; chmod 4751 small; chown 5:6 .; chmod 2750 .; touch -d 2001-02-03 a/b/big
touch -- -dash "$(printf 'new\\nline')" "$(printf 'latin\\351')" "a/$(printf 'n%.0s' $(seq 200))" hawser.sha256
setfattr -n user.note -v 0x780a003d79 small; setfacl -m u:77:r a/b/big; sync -f .`;

const DESCRIBE = `cd "$1"; find . ! -name lost+found -printf '%p %y %m %U:%G %n %l\\n' | sort
find . -type f -print0 | sort -z | xargs -0 sha256sum; stat -c %Y a/b/big; [ "$(stat -c %i small)" = "$(stat -c %i a/hard)" ]
getfattr -e hex -n user.note small; getfacl -n a/b/big`;

const bash = async (script: string, path: string) =>
  (await execa('bash', ['-euc', script, '-', path], { encoding: 'latin1' })).stdout;

export const fillFolder = (path: string) => bash(FILL, path);
export const describeFolder = (path: string) => bash(DESCRIBE, path);

/** Mounts a volume on an engine's node while `work` runs. */
export async function using({ mounts }, handle: string, work: (path: string) => unknown, request = {}) {
  const path = `${scratch()}/${randomBytes(4).toString('hex')}`;
  await mounts.mount({ handle, path, ...request });
  try {
    return await work(path);
  } finally {
    // With two metadata servers, ceph-fuse now and then takes longer to end than one unmount waits.
    await mounts.unmount({ path }).catch((error) => {
      if (!error.message.includes('is still writing back')) throw error;
      return mounts.unmount({ path });
    });
  }
}

export async function exported({ controller }, origin: object, caller = {}) {
  const output = new PassThrough();
  const bytes = buffer(output);
  await controller.exportVolume({ origin }, output, caller).finally(() => output.end());
  return bytes;
}
