import { mkdirSync, readFileSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Mode, connect } from '@hawser/frontend-csi/client';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { LAB_START_MS, REPO, eventually, install, scratch } from '../labs.js';

const NPM_INSTALL = ['install', '--no-audit', '--no-fund', '--prefer-offline'];

/** `npm run` puts the checkout's own tools on the PATH, where they would hide a missing one. */
const PATH = process.env.PATH.split(':')
  .filter((folder) => !folder.includes('/node_modules/.bin'))
  .join(':');

const SOURCES = {
  async 'the tarballs'(folder) {
    await execa('npm', ['pack', '--workspaces', '--pack-destination', folder], { cwd: REPO });
    return readdirSync(folder)
      .filter((name) => name.endsWith('.tgz'))
      .map((name) => `./${name}`);
  },
  // This installs the last commit, and not the files as they are now.
  'the git URL': async () => [`git+file://${REPO}`],
};

beforeAll(() => install('host'), LAB_START_MS);

describe.each(Object.keys(SOURCES))('installed from %s', (source) => {
  const folder = scratch();
  const [home, project, kubelet] = ['home', 'acme', 'kubelet'].map((name) => join(folder, name));
  const hawser = join(home, 'node_modules/.bin/hawser');
  const endpoint = `unix://${folder}/csi.sock`;
  const run = (cwd, program, args) => execa(program, args, { cwd, env: { PATH } });
  const client = connect(endpoint);
  const volumeCapability = { mount: {}, accessMode: { mode: Mode.SINGLE_NODE_WRITER } };
  let server;
  let volumeId;

  beforeAll(async () => {
    for (const path of [home, kubelet]) mkdirSync(path);
    writeFileSync(join(home, 'package.json'), '{ "private": true }');
    await run(home, 'npm', [...NPM_INSTALL, ...(await SOURCES[source](home))]);
  }, LAB_START_MS);

  afterAll(async () => {
    client.close();
    server?.kill();
    await server;
  });

  it('has every entry point of every package', async () => {
    const entries = readdirSync(join(REPO, 'packages')).flatMap((name) => {
      const { exports } = JSON.parse(readFileSync(join(REPO, 'packages', name, 'package.json'), 'utf8'));
      return Object.keys(exports)
        .filter((path) => exports[path].default)
        .map((path) => join('@hawser', name, path));
    });
    const program = entries.map((entry) => `import '${entry}';`).join('');
    expect(await run(home, 'node', ['--input-type=module', '-e', program])).toMatchObject({ stderr: '' });
  });

  it('scaffolds a back end that builds and passes the kit', async () => {
    await run(folder, hawser, ['new-backend', 'acme']);
    await run(project, 'npm', NPM_INSTALL);
    const { stdout, stderr } = await run(project, 'npm', ['test']);
    expect(stdout).toMatch(/✔ interrupt\/mount.*fail 0/s);
    expect(stdout).toMatch(/﹣ grant\/repeat.*# The back end has no "grants"/);
    expect(stdout + stderr).not.toContain('It needs root');
  });

  it('serves it, and mounts a volume through CSI', async () => {
    // As kubelet does with its folder.
    await execa('mkdir', ['-p', kubelet]);
    await execa('mount', ['--bind', '--make-shared', kubelet, kubelet]);
    const places = ['--data-dir', 'data', '--flex-dir', join(folder, 'flex'), '--kubelet-dir', kubelet];
    server = run(folder, hawser, ['serve', '--backend', './acme', '--endpoint', endpoint, ...places]);
    await eventually(() => client.identity.probe());
    const request = {
      name: 'first',
      capacityRange: { requiredBytes: 2 ** 25 },
      volumeCapabilities: [volumeCapability],
    };
    ({ volumeId } = (await client.controller.createVolume(request)).volume);
    const [stagingTargetPath, targetPath] = ['stage', 'target'].map((name) => join(kubelet, name));
    await client.node.nodeStageVolume({ volumeId, stagingTargetPath, volumeCapability });
    await client.node.nodePublishVolume({ volumeId, stagingTargetPath, targetPath, volumeCapability });
    expect((await execa('findmnt', ['-no', 'FSTYPE', targetPath])).stdout).toBe('ext4');
    writeFileSync(join(targetPath, 'greeting'), source);
    await client.node.nodeUnpublishVolume({ volumeId, targetPath });
    await client.node.nodeUnstageVolume({ volumeId, stagingTargetPath });
  });

  it('mounts the same volume through Flex', async () => {
    const flex = async (...args) => JSON.parse((await execa(join(folder, 'flex/hawser.dev~acme/acme'), args)).stdout);
    const path = join(kubelet, 'pods/1234/volumes/hawser.dev~acme/first');
    await execa('mkdir', ['-p', path]);
    await eventually(async () => expect(await flex('init')).toMatchObject({ status: 'Success' }));
    expect(await flex('mount', path, JSON.stringify({ volumeId }))).toMatchObject({ status: 'Success' });
    expect(readFileSync(join(path, 'greeting'), 'utf8')).toBe(source);
    expect(await flex('unmount', path)).toMatchObject({ status: 'Success' });
    await client.controller.deleteVolume({ volumeId });
  });
});
