// `npm run image` with its default builder, and the commands of docs/standalone.md, on a Docker engine of the test's own.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { commandsIn } from '../../code-blocks.js';
import { BASE, buildLabImage, building } from '../image-building.js';
import { LAB_START_MS, REPO, eventually, install, scratch } from '../labs.js';

const IMAGE = 'localhost/hawser:by-docker';
const [RUN, USE] = commandsIn('standalone.md', 'Docker');

/** It has a /run, a /var/lib, a /mnt and an /etc/docker of its own, and leaves the machine's network as it is. */
const ENGINE = `
  for folder in /run /mnt /etc/docker; do mount --mkdir -t tmpfs tmpfs $folder; done
  mkdir "$0/lib" && mount --bind "$0/lib" /var/lib && mount --make-rshared /
  exec dockerd --host "unix://$0/docker.sock" --bridge=none --iptables=false --ip-forward=false --ip-masq=false`;

/** With no bridge, a build reaches the packages only on the machine's network. */
const CLIENT = `#!/bin/sh
[ "$1" != build ] || { shift; set -- build --network=host "$@"; }
exec /usr/bin/docker "$@"`;

/** Docker 20.10's `--privileged` asks for every capability, and fails on a machine that lacks this one. */
const NEARLY_PRIVILEGED = [
  '--cap-add=ALL --cap-drop=SYS_RESOURCE',
  "--device-cgroup-rule='a *:* rwm'",
  '--security-opt=seccomp=unconfined --security-opt=systempaths=unconfined',
].join(' ');

let dir: string;
let engine: ReturnType<typeof execa>;

/** Runs a script on the engine's host. */
async function sh(script: string) {
  const env = {
    DOCKER_HOST: `unix://${dir}/docker.sock`,
    DOCKER_CONFIG: dir,
    PATH: `${dir}:${process.env.PATH}`,
    IMAGE,
  };
  return (await execa('nsenter', [`--target=${engine.pid}`, '--mount', `--wd=${REPO}`, 'bash', '-ec', script], { env }))
    .stdout;
}

async function startDriver() {
  await sh(RUN.replace('--privileged', NEARLY_PRIVILEGED));
  await eventually(() => sh('docker logs hawser 2>&1 | grep serving'));
}

beforeAll(async () => {
  await install('image', 'docker');
  await buildLabImage();
  dir = scratch();
  writeFileSync(join(dir, 'docker'), CLIENT, { mode: 0o755 });
  await building('buildah', ['push', '--quiet', BASE, `docker-archive:${dir}/base.tar:${BASE}`]);
  engine = execa('unshare', ['--mount', 'sh', '-ec', ENGINE, dir], { reject: false });
  await eventually(() => sh('docker info'));
  await sh(`docker load --input ${dir}/base.tar`);
}, LAB_START_MS);

afterAll(async () => {
  await sh('docker exec hawser hawser volume unmount /mnt/demo || :; docker rm --force hawser').catch(() => undefined);
  engine?.kill();
  await engine;
}, 60_000);

it('builds the image', async () => {
  await sh(`npm run --silent image -- --base ${BASE} --tag "$IMAGE"`);
  expect(await sh('docker run --rm --entrypoint ceph "$IMAGE" --version')).toContain('version 18.');
});

it("mounts a volume on the host, which outlasts the driver's container", async () => {
  await startDriver();
  await sh(USE);
  await sh('echo first >/mnt/demo/file; docker rm --force hawser');
  await sh(`docker run --rm --volume /mnt/demo:/data --entrypoint sh "$IMAGE" -c 'echo second >>/data/file'`);

  await startDriver();
  const hawser = (command: string) => sh(`docker exec hawser hawser volume ${command}`);
  await hawser('unmount /mnt/demo');
  expect(await sh('findmnt --noheadings /mnt/demo || echo unmounted')).toBe('unmounted');
  await hawser('mount demo /mnt/demo');
  expect(await sh('cat /mnt/demo/file')).toBe('first\nsecond');
  await hawser('unmount /mnt/demo');
  await hawser('delete demo --yes');
  expect(JSON.parse(await hawser('list -o json'))).toEqual([]);
});
