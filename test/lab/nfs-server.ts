import { join } from 'node:path';
import { type GuestLab, REPO } from './labs.js';

export type NfsServer = Awaited<ReturnType<typeof startNfsServer>>;

/** The guest kernel's NFS server, on its loopback or, with `apart`, in a network namespace that has no link yet. */
export async function startNfsServer(guest: GuestLab, { apart = false } = {}) {
  const name = `nfs-${Math.random().toString(36).slice(2, 6)}`;
  const share = `/srv/${name}`;
  const script = join(REPO, 'test/lab/fixtures/nfs-server.sh');
  const child = guest.run(['unshare', '--mount', '--uts', ...(apart ? ['--net'] : []), script, share, name]);
  const pid = await new Promise<string>((resolve, reject) => {
    child.stdout.once('data', (line) => resolve(String(line).trim()));
    child.catch(reject);
  });
  return {
    name,
    pid,
    /** Its path on the server, and on the guest's disk. The one with `-squashed` after it is exported with `root_squash`. */
    share,
    async stop() {
      child.stdin.end();
      await child;
      await guest.run(['rm', '-rf', '--one-file-system', share, `${share}-squashed`]);
    },
  };
}
