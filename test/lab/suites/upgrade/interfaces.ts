import { once } from 'node:events';
import { mkdirSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { type AddressInfo, createServer } from 'node:net';
import { join } from 'node:path';
import { Status, connect } from '@hawser/frontend-csi/client';
import { describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { startDriver } from '../../driver.js';
import { REPO, scratch } from '../../labs.js';
import { RELEASE } from '../../release.js';
import { type Site, thisMachine } from './site.js';
import * as surface from './surface.js';
import { takeoverTests } from './takeover.js';

/** `example` shows that the list is really being read. */
async function expectKept(list: (root: string) => string[] | Promise<string[]>, example: string) {
  const [released, today] = await Promise.all([RELEASE, REPO].map((root) => list(root)));
  expect(released).toContain(example);
  expect({ gone: released.filter((line) => !today.includes(line)) }).toEqual({ gone: [] });
}

async function freePort() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const { port } = server.address() as AddressInfo;
  await once(server.close(), 'close');
  return port;
}

async function serving<T>(root: string, flags: string[], work: (client: ReturnType<typeof connect>) => Promise<T>) {
  const driver = await startDriver(scratch(), flags, ['env'], join(root, 'packages/cli/bin/hawser.cjs'));
  const client = connect(driver.endpoint);
  try {
    return await work(client);
  } finally {
    client.close();
    await driver.stop();
  }
}

async function metrics(root: string) {
  const address = `127.0.0.1:${await freePort()}`;
  return serving(root, ['--metrics-address', address], async ({ admin }) => {
    await admin.listVolumes();
    return surface.metricsIn(await (await fetch(`http://${address}/metrics`)).text());
  });
}

/** The calls that a driver answers at all, and the capabilities that it advertises. */
const servedCalls = (root: string) =>
  serving(root, [], async ({ identity, controller, node, admin }) => {
    const served = [];
    for (const [name, call] of [identity, controller, node, admin].flatMap(Object.entries)) {
      const answer = call({});
      // A stream's call is made when it is read.
      const { code, capabilities = [] } = await (answer.next?.() ?? answer).catch((error) => error);
      if (code !== Status.UNIMPLEMENTED) served.push(name, ...capabilities.map((one) => name + JSON.stringify(one)));
    }
    return served;
  });

/** What the release's `hawser new-backend` writes, compiled by the release's TypeScript. */
async function scaffoldSite(): Promise<Site> {
  const machine = await thisMachine();
  const project = join(scratch(), 'acme');
  await execa('node', [machine.programs.release, 'new-backend', project]);
  mkdirSync(join(project, 'node_modules/@hawser'), { recursive: true });
  symlinkSync(join(RELEASE, 'node_modules/@types'), join(project, 'node_modules/@types'));
  const tsc = (...flags: string[]) => execa(join(RELEASE, 'node_modules/.bin/tsc'), flags, { cwd: project });
  const sdk = join(project, 'node_modules/@hawser/sdk');
  await tsc('--noCheck');
  return {
    machine,
    backend: 'acme',
    flags: () => ['--backend', project],
    // The sdk is a peer dependency, so it is upgraded with Hawser.
    async prepare(version) {
      rmSync(sdk, { force: true });
      symlinkSync(join(version === 'release' ? RELEASE : REPO, 'packages/sdk'), sdk);
      // Its source must still fit the sdk's types, which `npm run build` writes.
      if (version === 'today') await tsc('--noEmit');
    },
    stored: async ([dataDir]) => readdirSync(join(dataDir, 'backends/acme')),
  };
}

export function interfaceTests() {
  it('exports every name from the same entry', async () => {
    await expectKept(surface.exportedNames, '@hawser/frontend-csi/client CreateVolumeRequest');
    await expectKept(surface.exportedValues, '@hawser/sdk defineBackend function');
  });

  it('takes every command, flag and variable', () =>
    expectKept(surface.commandLine, 'hawser volume create --size with a value'));

  it('has every metric, with its type and labels', () => expectKept(metrics, 'hawser_operations_total{outcome}'));

  it('has every gRPC method and field, with its number and type', async () => {
    const [today, released] = [REPO, RELEASE].map((root) => join(root, 'packages/frontend-csi/proto'));
    const config = JSON.stringify({ version: 'v2', breaking: { use: ['PACKAGE'] } });
    const flags = ['--against', released, '--config', config, '--against-config', config];
    const outcome = await execa(join(REPO, 'node_modules/.bin/buf'), ['breaking', today, ...flags], { reject: false });
    expect(outcome).toMatchObject({ stdout: '', stderr: '', exitCode: 0 });
  });

  it('serves every call, and advertises every capability', () => expectKept(servedCalls, 'nodeExpandVolume'));

  it('has every property of every custom resource', () =>
    expectKept(surface.customResources, 'hawser.dev/v1alpha1/StorageBackend.spec: object'));

  it('has every value of the chart', () => expectKept(surface.chartValues, 'values.imagePullPolicy = Never'));

  it('requires nothing new of a custom resource or of the values', () => {
    const known = [...surface.customResources(RELEASE), ...surface.chartValues(RELEASE)];
    const [released, today] = [RELEASE, REPO].map(surface.requirements);
    expect(released).not.toEqual([]);
    expect(today.filter((line) => known.includes(line.split(' ')[0]) && !released.includes(line))).toEqual([]);
  });

  describe("a back end from the release's scaffold", () =>
    takeoverTests(scaffoldSite, [
      { name: 'ext4', fsType: 'ext4', mountOnly: true },
      { name: 'raw', block: true, mountOnly: true },
      { name: 'flex', via: 'flex', mountOnly: true },
    ]));
}
