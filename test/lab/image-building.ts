// For tests that build an image of their own, once image-lab.sh has run.
import { once } from 'node:events';
import { readFile, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { execa } from 'execa';
import { REPO, scratch } from './labs.js';

export const IMAGES = join(process.env.HAWSER_LAB_CACHE!, 'image');
export const BASE = 'localhost/hawser-base:node24-trixie';

/** Runs programs with buildah's storage as image-lab.sh has set it up. A build shares this machine's network. */
export const building = execa({
  env: { BUILDAH_ISOLATION: 'chroot', CONTAINERS_STORAGE_CONF: join(IMAGES, 'storage.conf') },
});

/** Brings the lab's image, and its base, up to date in `IMAGES`. */
export const buildLabImage = () => execa(join(REPO, 'test/lab/rigs/image-lab.sh'), [IMAGES]);

/** `npm run image -- --apt-source`, on the lab's base. */
export async function buildWithSource(tag: string, aptSource: string) {
  const file = join(scratch(), 'ceph.sources');
  await writeFile(file, aptSource);
  const options = ['--apt-source', file, '--tag', tag, '--builder=buildah', `--base=${BASE}`];
  await building(process.execPath, [join(REPO, 'scripts/image.js'), ...options], { env: { BUILDAH_LAYERS: 'true' } });
}

/** Serves a folder on loopback while `use` runs. To install a package, apt and npm need no more than that. */
export async function whileServing(folder: string, use: (url: string) => Promise<unknown>) {
  const server = createServer(({ url }, response) =>
    readFile(join(folder, new URL(url!, 'http://localhost').pathname)).then(
      (content) => response.end(content),
      () => response.writeHead(404).end(),
    ),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  try {
    await use(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
  } finally {
    server.close();
  }
}
