// The example's back end against its appliance and tgt. The host's kernel has no iSCSI: long/appliance has that.
import { once } from 'node:events';
import { readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { runDriver } from '@hawser/driver';
import { type Access, backgroundCall, createLogger } from '@hawser/sdk';
import { runConformance } from '@hawser/sdk/testing';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { execa } from 'execa';
import { Api, config as settings } from '../../../examples/appliance/src/api.js';
import { Appliance } from '../../../examples/appliance/src/appliance.js';
import backend from '../../../examples/appliance/src/index.js';
import { codeBlocks } from '../../code-blocks.js';
import {
  APPLIANCE_SANITY_CHECKS,
  type ApplianceLab,
  GIB,
  imagesIn,
  iqnOf,
  loopConnectors,
  qemuIo,
  startApplianceLab,
} from '../appliance.js';
import { CSI_SANITY, runCsiSanity } from '../csi-sanity.js';
import { startEtcd } from '../etcd.js';
import { HAWSER, LAB_START_MS, REPO, eventually, scratch } from '../labs.js';

const log = createLogger('silent');
const call = backgroundCall(log, new AbortController().signal);

let lab: ApplianceLab;

beforeAll(async () => {
  lab = await startApplianceLab();
}, LAB_START_MS);

afterAll(() => lab?.stop());

/** The back end's class with no engine around it. */
function direct(changes = {}) {
  const config = settings.parse({ ...lab.config, ...changes });
  return new Appliance(new Api(config), config, undefined);
}

const create = (name: string, topology = []) =>
  direct().create({ name, size: GIB, parameters: {}, topology, labels: () => ({}) }, call);

async function grant(ref: string, node: string, readOnly = false) {
  const attributes = await direct().grant(ref, node, call, { iqn: iqnOf(node), readOnly, shared: false });
  return direct().attach(ref, { attributes } as Access);
}

async function remove(ref: string, ...nodes: string[]) {
  for (const node of nodes) await direct().withdraw(ref, node, call);
  await direct().delete(ref, call);
}

describe('over iSCSI', () => {
  const write = (disk, node, byte) => qemuIo(disk, iqnOf(node), ['-c', `write -P ${byte} 0 4k`]);
  const firstByte = async (disk, node) =>
    parseInt(/^0+: +(\w+)/.exec((await qemuIo(disk, iqnOf(node), ['-r', '-c', 'read -v 0 512'])).stdout)[1], 16);

  it('admits only the initiator that was granted, with its CHAP account and its access', async () => {
    const { ref } = await create('guarded');
    const disk = await grant(ref, 'one');
    expect(await direct().get(ref, call)).toMatchObject({ empty: true });
    await write(disk, 'one', 1);
    expect(await direct().get(ref, call)).toMatchObject({ empty: false });

    await expect(write(disk, 'two', 2)).rejects.toThrow(/Target not found/);
    const chap = { ...disk.chap, password: 'mistyped-password' };
    await expect(write({ ...disk, chap }, 'one', 2)).rejects.toThrow(/Authentication failure/);
    const reader = await grant(ref, 'two', true);
    await expect(write(reader, 'two', 2)).rejects.toThrow(/write protected/);
    expect(await firstByte(reader, 'two')).toBe(1);

    await expect(direct().delete(ref, call)).rejects.toMatchObject({ code: 'InUse' });
    const twin = { iqn: iqnOf('one'), readOnly: false, shared: false };
    await expect(direct().grant(ref, 'three', call, twin)).rejects.toThrow(/three and one both use/);
    await remove(ref, 'one', 'two');
  });

  it('fences a live session and no other, through a new grant and a restart of the appliance', async () => {
    const { ref } = await create('fenced');
    const [disk, other] = [await grant(ref, 'one'), await grant(ref, 'two')];
    const sessions = { one: qemuIo(disk, iqnOf('one')), two: qemuIo(other, iqnOf('two')) };
    async function writeIn(node: string, byte: number) {
      let printed = '';
      sessions[node].stdout.on('data', (text) => (printed += text));
      sessions[node].stdin.write(`write -P ${byte} 0 4k\n`);
      return eventually(() => /wrote|write failed/.exec(printed)[0], 30_000, 20);
    }
    expect([await writeIn('two', 1), await writeIn('one', 2)]).toEqual(['wrote', 'wrote']);

    await direct().fence(ref, iqnOf('one'), call);
    expect([await writeIn('two', 3), await writeIn('one', 4)]).toEqual(['wrote', 'write failed']);
    await direct().withdraw(ref, 'one', call);
    await grant(ref, 'one');
    expect(await writeIn('one', 5)).toBe('write failed');
    for (const session of Object.values(sessions)) session.stdin.end();
    await Promise.allSettled(Object.values(sessions));

    await lab.stop();
    lab = await startApplianceLab({ dir: lab.dir });
    await expect(write(await grant(ref, 'one'), 'one', 6)).rejects.toThrow(/LOGICAL_UNIT_NOT_SUPPORTED/);
    expect(await firstByte(await grant(ref, 'two'), 'two')).toBe(3);

    const again = await grant(ref, 'one');
    await direct().unfence(ref, iqnOf('one'), call);
    await write(again, 'one', 7);
    await remove(ref, 'one', 'two');
  });
});

describe('the back end', () => {
  it('makes one volume of racing retries, in the zone that is asked for', async () => {
    const topology = { 'topology.kubernetes.io/zone': 'b' };
    const [first, second] = await Promise.all([create('raced', [topology]), create('raced', [topology])]);
    expect([first.topology, second]).toEqual([topology, first]);
    await remove(first.ref);
  });

  it('lists every page, and says when a host has as many volumes as it may', async () => {
    const limit = backend.traits.volumesPerNode;
    const [extra, ...volumes] = await Promise.all(Array.from({ length: limit + 1 }, (_, n) => create(`many-${n}`)));
    const listed = [];
    for await (const volume of direct().list(call)) listed.push(volume);
    expect(listed).toEqual(expect.arrayContaining([extra, ...volumes]));
    await Promise.all(volumes.map(({ ref }) => grant(ref, 'full')));
    await expect(grant(extra.ref, 'full')).rejects.toMatchObject({ code: 'NoSpace' });
    await Promise.all([extra, ...volumes].map(({ ref }) => remove(ref, 'full')));
  });

  it("takes neither a wrong token nor a proxy's 404 for a volume that is gone", async () => {
    const tokenFile = join(scratch(), 'token');
    writeFileSync(tokenFile, 'expired');
    await expect(direct({ tokenFile }).get('any', call)).rejects.toMatchObject({ code: 'PermissionDenied' });

    const proxy = createServer((_request, response) => response.writeHead(404).end('Not Found'));
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
    const deleting = direct({ url }).delete('any', call);
    await expect(deleting.finally(() => proxy.close())).rejects.toMatchObject({ code: 'Unavailable' });
  });
});

describe('with loop devices for connectors', () => {
  it('passes the kit, but for the fence', async () => {
    const options = {
      backend,
      config: lab.config,
      replacements: [loopConnectors(lab)],
      tempDir: scratch(),
      pageSize: 3,
    };
    const only = process.env.APPLIANCE_CHECKS?.split(',');
    const results = [];
    for await (const result of runConformance(options, { only, skip: ['fence'] })) {
      process.stderr.write(`${result.status} ${result.id} ${result.durationMs | 0} ${result.detail ?? ''}\n`);
      results.push(result);
    }
    expect(results.filter(({ status }) => status === 'failed')).toEqual([]);
  }, 900_000);

  (CSI_SANITY ? it : it.skip)('passes csi-sanity, as a controller and a node that has no token', async () => {
    const etcd = await startEtcd();
    const start = async (role: 'controller' | 'node', lacking: string) => {
      const dataDir = scratch();
      const endpoint = `unix://${dataDir}/csi.sock`;
      const config = { ...lab.config, [lacking]: join(dataDir, 'missing') };
      const store = { store: `etcd://${etcd.endpoints[0]}`, etcdTls: etcd.tls } as const;
      const replacements = [loopConnectors(lab)];
      return {
        endpoint,
        ...(await runDriver({ backend, config, role, node: role, dataDir, endpoint, log, replacements, ...store })),
      };
    };
    const [controller, node] = [await start('controller', 'chapFile'), await start('node', 'tokenFile')];
    const { failures, ...counts } = await runCsiSanity({
      endpoint: node.endpoint,
      controllerEndpoint: controller.endpoint,
      size: GIB,
    }).finally(async () => {
      await Promise.all([node.stop(), controller.stop()]);
      await etcd.stop();
    });
    process.stderr.write(`csi-sanity: ${JSON.stringify(counts)}\n`);
    expect(failures).toBe('');
    expect(counts.passed).toBeGreaterThanOrEqual(APPLIANCE_SANITY_CHECKS);
    expect(imagesIn(lab.dir)).toEqual([]);
  });
});

it('is a template, to which the guide adds clones', async () => {
  const project = join(scratch(), 'acme');
  await execa('node', [HAWSER, 'new-backend', project, '--template', 'appliance']);
  symlinkSync(join(REPO, 'node_modules'), join(project, 'node_modules'));
  const clones = codeBlocks('remote-storage.md', 'ts').find((code) => code.startsWith('// src/clones.ts'));
  writeFileSync(join(project, 'src/clones.ts'), clones);
  const index = join(project, 'src/index.ts');
  for (const hunk of codeBlocks('remote-storage.md', 'diff')[0].split('@@\n')) {
    const [before, after] = [hunk.replace(/^\+.*\n/gm, ''), hunk].map((lines) => lines.replace(/^./gm, ''));
    writeFileSync(index, readFileSync(index, 'utf8').replace(before, after));
  }
  await execa('npm', ['run', 'build'], { cwd: project });
  const flags = Object.entries(lab.config).map(([key, value]) => `--set=${key}=${value}`);
  const { stdout } = await execa('node', [HAWSER, 'conformance', project, ...flags, '--only=clone/create']);
  expect(stdout).toContain('1 passed, 0 failed, 0 skipped');
});
