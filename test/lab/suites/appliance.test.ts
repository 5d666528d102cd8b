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
import { CSI_SANITY, IO_LIMITS, runCsiSanity } from '../csi-sanity.js';
import { startEtcd } from '../etcd.js';
import { HAWSER, LAB_START_MS, REPO, eventually, scratch } from '../labs.js';

const log = createLogger('silent');
const call = backgroundCall(log, new AbortController().signal);

let lab: ApplianceLab;
let withClones: Promise<string>;

/** Follows the guide, and returns the folder. */
async function buildWithClones() {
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
  return project;
}

beforeAll(async () => {
  // It compiles beside the other tests, and the one that needs it reports a failure.
  withClones = buildWithClones();
  withClones.catch(() => undefined);
  lab = await startApplianceLab();
}, LAB_START_MS);

afterAll(() => lab?.stop());

/** The back end's class with no engine around it. */
function direct(changes = {}) {
  const config = settings.parse({ ...lab.config, ...changes });
  return new Appliance(new Api(config), config, undefined);
}

/** The same, with a server that gives each URL a status and a body. */
async function against(answer: (url: string) => unknown[], work: (appliance: Appliance) => Promise<unknown>) {
  const server = createServer((request, response) => {
    const [status, body] = answer(request.url);
    response.writeHead(Number(status)).end(JSON.stringify(body));
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return work(direct({ url })).finally(() => server.close());
}

const specOf = (name: string, topology = []) => ({ name, size: GIB, parameters: {}, topology, labels: () => ({}) });
const create = (name: string, topology = []) => direct().create(specOf(name, topology), call);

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
    await direct().expand(ref, 2 * GIB, call);
    expect(await direct().get(ref, call)).toMatchObject({ empty: true });
    await write(disk, 'one', 1);
    await direct().expand(ref, 3 * GIB, call);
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

  it('fences a live session and no other, through a new grant, a late unfence and a restart', async () => {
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

    await direct().fence(ref, iqnOf('one'), call, 'this-hold');
    expect([await writeIn('two', 3), await writeIn('one', 4)]).toEqual(['wrote', 'write failed']);
    await direct().withdraw(ref, 'one', call);
    await grant(ref, 'one');
    await direct().unfence(ref, iqnOf('one'), call, 'an-earlier-hold');
    expect(await writeIn('one', 5)).toBe('write failed');
    for (const session of Object.values(sessions)) session.stdin.end();
    await Promise.allSettled(Object.values(sessions));

    await lab.stop();
    lab = await startApplianceLab({ dir: lab.dir });
    await expect(write(await grant(ref, 'one'), 'one', 6)).rejects.toThrow(/LOGICAL_UNIT_NOT_SUPPORTED/);
    expect(await firstByte(await grant(ref, 'two'), 'two')).toBe(3);

    const again = await grant(ref, 'one');
    await direct().unfence(ref, iqnOf('one'), call, 'this-hold');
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

    const deleting = against(
      () => [404, 'Not Found'],
      (appliance) => appliance.delete('any', call),
    );
    await expect(deleting).rejects.toMatchObject({ code: 'Unavailable' });
  });

  it.each(['/jobs/', '/by-name/'])('does not say that nothing was created if the token expires at %s', async (path) => {
    const answer = (url: string) =>
      url.includes(path) ? [401, { code: 'unauthorized', message: 'Expired.' }] : [200, { id: 'job', done: true }];
    const creating = against(answer, (appliance) => appliance.create(specOf('late'), call));
    await expect(creating).rejects.toMatchObject({ code: 'Unavailable', message: expect.stringContaining('Expired.') });
  });
});

describe('with loop devices for connectors', () => {
  it('passes most of the kit', async () => {
    const options = {
      backend,
      config: lab.config,
      replacements: [loopConnectors(lab)],
      tempDir: scratch(),
      pageSize: 3,
    };
    // No fence stops a loop device. The others take long, and are left to long/appliance.
    const kills = ['delete', 'unmount', 'expand', 'snapshot', 'delete-snapshot', 'restore'];
    const skip = ['fence', 'order', 'freeze', 'group', 'trim', ...kills.map((name) => `interrupt/${name}`)];
    const results = [];
    for await (const result of runConformance({ ...options, maxKills: 2 }, { skip })) results.push(result);
    expect(results.filter(({ status }) => status === 'failed')).toEqual([]);
    const passed = results.flatMap(({ id, status }) => (status === 'passed' ? id : []));
    expect(passed).toEqual(expect.arrayContaining(['trait/credentials', 'nodes/handover', 'interrupt/mount']));
  });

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
      mutableParameters: IO_LIMITS,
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
  const project = await withClones;
  const flags = Object.entries(lab.config).map(([key, value]) => `--set=${key}=${value}`);
  const { stdout } = await execa('node', [HAWSER, 'conformance', project, ...flags, '--only=clone/create']);
  expect(stdout).toContain('1 passed, 0 failed, 0 skipped');
});
