// `npm run image -- --apt-source`, with the file of docs/ceph.md.
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { codeBlocks } from '../../code-blocks.js';
import { buildLabImage, buildWithSource, building, whileServing } from '../image-building.js';
import { LAB_START_MS, install, scratch } from '../labs.js';

const IMAGE = 'localhost/hawser:newer-ceph';
const CONTAINER = 'hawser-newer-ceph';

/** Makes a signed apt source, whose one package stands for a newer Ceph. Prints its key. */
const MAKE_SOURCE = String.raw`
  index=main/binary-$(dpkg --print-architecture)/Packages
  install -d package/{DEBIAN,usr/bin} "dists/trixie/$(dirname "$index")"
  printf 'Package: ceph-common\nVersion: 99\nArchitecture: all\nMaintainer: lab\nDescription: lab\n' >package/DEBIAN/control
  printf '#!/bin/sh\necho ceph version 99\n' | install /dev/stdin package/usr/bin/ceph
  dpkg-deb --build package ceph.deb >&2
  sum() { sha256sum <"$1" | cut -c-64; }
  { cat package/DEBIAN/control; printf 'Filename: ceph.deb\nSize: %s\nSHA256: %s\n' $(wc -c <ceph.deb) $(sum ceph.deb); } >"dists/trixie/$index"

  cd dists/trixie
  trap 'gpgconf --kill gpg-agent' EXIT
  gpg --batch --passphrase '' --quick-generate-key lab ed25519 sign
  printf 'Suite: trixie\nComponents: main\nDate: %s\nSHA256:\n %s %s %s\n' "$(date -Ru)" $(sum "$index") $(wc -c <"$index") "$index" |
    gpg --clearsign >InRelease
  gpg --armor --export`;

beforeAll(async () => {
  await install('image', 'gpg');
  await buildLabImage();
}, LAB_START_MS);

afterAll(async () => {
  await building({ reject: false })('buildah', ['rm', CONTAINER]);
  await building({ reject: false })('buildah', ['rmi', IMAGE]);
}, 60_000);

it('takes Ceph from a source that has a newer one than Debian', async () => {
  const cwd = scratch();
  const { stdout: key } = await execa('bash', ['-ec', MAKE_SOURCE], { cwd, env: { GNUPGHOME: scratch() } });
  const indented = key.split('\n').map((line) => ` ${line || '.'}`);
  await whileServing(cwd, async (url) => {
    const [, example] = codeBlocks('ceph.md', 'deb822');
    await buildWithSource(
      IMAGE,
      example.replace('https://HOST/PATH', url).replace(/ -----BEGIN.*-----/s, indented.join('\n')),
    );
  });
  await building('buildah', ['from', '--pull-never', '--name', CONTAINER, IMAGE]);
  expect((await building('buildah', ['run', CONTAINER, '--', 'ceph', '--version'])).stdout).toBe('ceph version 99');
});
