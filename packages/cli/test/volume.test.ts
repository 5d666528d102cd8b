import { mkdtempSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import local from '@hawser/backend-local';
import { serveCsi } from '@hawser/frontend-csi';
import { InvalidArgument, Unavailable, createLogger } from '@hawser/sdk';
import { type Engine, type Hold, startEngine } from '@hawser/sdk/engine';
import { afterAll, beforeAll, expect, it, jest } from '@jest/globals';
import { execa } from 'execa';
import { parse } from 'yaml';
import { HAWSER } from '../../../test/lab/labs.js';

const dir = mkdtempSync(join(tmpdir(), 'hawser-'));
const endpoint = `unix://${dir}/csi.sock`;
let engine: Engine;
let server: { stop(): Promise<void> };

// Taking a real hold needs root, and the local back end cannot fence.
let holds: Hold[] = [];
const revoke = jest.fn<Engine['holds']['revoke']>().mockResolvedValue();

function hold(handle: string, ...nodes: string[]): Hold {
  const pods = [{ uid: 'u', namespace: 'shop', name: 'db-0', readOnly: false }];
  const common = {
    bootId: 'b',
    handle,
    ref: 'r',
    mode: 'ReadOnlyMany',
    failover: 'manual',
    state: 'held',
    since: 'now',
  } as const;
  const holders = nodes.map((node) => ({ ...common, node, token: `${node}-token`, pods }));
  return { version: 1, key: 'key', holders, history: [{ at: 'then', message: 'The fence failed.' }] };
}

const hawser = (args: string[], options = {}) =>
  execa(process.execPath, [HAWSER, ...args], { env: { HAWSER_ENDPOINT: endpoint }, reject: false, ...options });
const run = (line: string) => hawser(line.split(' '));
const json = async (line: string) => JSON.parse((await run(`${line} -o json`)).stdout);
const create = async (name: string) =>
  (await engine.controller!.createVolume({ name, size: { required: 1 }, usages: [{ mode: 'ReadWriteOnce' }] })).handle;
const names = async () => (await engine.controller!.listVolumes()).map(({ name }) => name);

beforeAll(async () => {
  engine = await startEngine({ backend: local, dataDir: dir, node: 'here', log: createLogger('silent') });
  jest.spyOn(engine.mounts!, 'stage').mockRejectedValue(new Unavailable('The array is down.'));
  const abilities = { ...engine.abilities, fencing: 'client' } as const;
  server = await serveCsi(
    { ...engine, abilities, holds: { ...engine.holds, list: async () => holds, revoke } },
    { endpoint },
  );
});

afterAll(async () => {
  await Promise.all([server.stop(), engine.stop()]);
  rmSync(dir, { recursive: true });
});

it('takes a volume through its life, by name and by handle', async () => {
  const { handle, size } = await json('volume create life --size 2M');
  expect(size).toBe(2 * 2 ** 20);
  expect(await json(`volume expand ${handle} --size 3Mi`)).toMatchObject({ size: 3 * 2 ** 20 });
  const snapshot = await json('volume snapshot life early');
  expect(await json('volume clone early copy')).toMatchObject({
    origin: { kind: 'snapshot', handle: snapshot.handle },
  });
  expect(parse((await run('volume -o yaml list --snapshots')).stdout)).toEqual([snapshot]);
  await Promise.all([run('volume delete life'), run('volume delete --snapshot early')]);
  expect(await names()).toEqual(['copy']);
  expect(await engine.controller!.listSnapshots()).toEqual([]);
});

it('finds a volume by its name without listing the others', async () => {
  const handle = await create('Needle 1');
  const list = jest.spyOn(engine.controller!, 'listVolumes');
  expect(await hawser(['volume', 'delete', 'Needle 1'])).toMatchObject({ exitCode: 0 });
  expect(list.mock.calls.map(([, only]) => only)).toEqual([{ name: 'Needle 1' }]);
  expect(await list.mock.results[0].value).toMatchObject([{ handle }]);
  list.mockRestore();
});

it('takes, shows, restores and deletes a group snapshot by its name', async () => {
  const volumes = [await create('data'), await create('wal')];
  const group = await json(`volume group-snapshot nightly wal ${volumes[0]}`);
  expect(group).toMatchObject({ name: 'nightly', snapshots: volumes.map((volume) => ({ volume })) });
  const [listed, shown, members, restored] = await Promise.all([
    json('volume list --groups'),
    json('volume show --group nightly'),
    run('volume list --snapshots'),
    json(`volume clone ${group.snapshots[1].handle} wal-copy`),
  ]);
  expect([listed, shown]).toEqual([[group], group]);
  expect(members.stdout).toMatch(/HANDLE +GROUP\n.* nightly\n.* nightly$/);
  expect(restored.origin.handle).toBe(group.snapshots[1].handle);
  expect(await run(`volume delete ${group.snapshots[0].handle}`)).toMatchObject({ exitCode: 2 });
  expect((await run('volume delete --group nightly')).stdout).toBe('The group snapshot nightly is gone.');
  expect(await engine.controller!.listSnapshots()).toEqual([]);
});

it('shows encryption and limits', async () => {
  await json('volume create private --size 8Mi -p encrypted=true -p maxReadIops=100');
  expect(await run('volume modify private -p maxWriteBps=100Mi')).toMatchObject({ exitCode: 0, stderr: '' });
  const [list, show] = await Promise.all([run('volume list'), run('volume show private')]);
  expect(list.stdout).toMatch(
    /HANDLE +ENCRYPTED +LIMITS\n(.*\n)*private +8Mi .* yes +maxReadIops=100,maxWriteBps=100Mi$/m,
  );
  expect(show.stdout).toMatch(
    /Encryption: +LUKS2, with a secret's passphrase\nLimits: +maxReadIops=100,maxWriteBps=100Mi/,
  );
});

it('warns of limits that are not enforced, apart from what a script reads', async () => {
  const handle = await create('limited');
  jest.spyOn(engine.controller!, 'modifyVolume').mockResolvedValueOnce({ unenforced: 'No cgroup v2.' });
  const { exitCode, stdout, stderr } = await run('volume modify limited -p maxReadIops=100 -o json');
  expect(JSON.parse(stdout)).toEqual({ handle, parameters: { maxReadIops: '100' }, unenforced: 'No cgroup v2.' });
  expect([exitCode, stderr]).toEqual([0, expect.stringMatching(/^hawser: warning: .*not enforced. No cgroup v2.$/)]);
});

it('passes on passphrases as their files have them, for a mount and for a rekey', async () => {
  const mount = jest.spyOn(engine.mounts!, 'mount').mockResolvedValueOnce();
  const rekey = jest.spyOn(engine.controller!, 'rekeyVolume').mockResolvedValueOnce();
  await create('locked');
  writeFileSync(join(dir, 'old'), 'old words\n');
  writeFileSync(join(dir, 'new'), ' new words \r\n');
  await json(`volume mount locked ${dir}/locked --secret encryptionPassphrase=${dir}/old`);
  await json(
    `volume rekey locked --secret previousEncryptionPassphrase=${dir}/old --secret encryptionPassphrase=${dir}/new`,
  );
  expect([mount, rekey].map(({ mock }) => mock.calls[0][1].secrets)).toEqual([
    { encryptionPassphrase: 'old words\n' },
    { previousEncryptionPassphrase: 'old words\n', encryptionPassphrase: ' new words \r\n' },
  ]);
  writeFileSync(join(dir, 'new'), '\ufeffnew words', 'utf16le');
  expect(await run(`volume rekey locked --secret encryptionPassphrase=${dir}/new`)).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining('not UTF-8'),
  });
});

it('says that a driver without the new calls is too old', async () => {
  const old = `unix://${dir}/old.sock`;
  const empty = new Server();
  await new Promise((resolve) => empty.bindAsync(old, ServerCredentials.createInsecure(), resolve));
  const lines = ['modify -p maxReadIops=9', 'trim', 'rekey', 'group-snapshot nightly'];
  const results = await Promise.all(lines.map((line) => run(`volume ${line} hv1:local::data --endpoint ${old}`)));
  empty.forceShutdown();
  const released = new InvalidArgument('The snapshot parameter "freeze" is unknown. None is taken here.');
  jest.spyOn(engine.controller!, 'createSnapshot').mockRejectedValueOnce(released);
  results.push(await run('volume snapshot hv1:local::data nightly --freeze require'));
  expect(results).toMatchObject(results.map(() => ({ exitCode: 2, stderr: expect.stringContaining('older Hawser') })));
});

it.each([
  ['volume modify typo', 2, '--parameter'],
  ['volume modify typo -p maxReadIOPs', 2, 'KEY=VALUE'],
  ['volume modify typo -p maxReadIop=5', 2, '"maxReadIops"'],
  ['volume trim typo', 4, 'Mount it first'],
  ['volume rekey typo', 4, 'not encrypted'],
  ['volume snapshot typo x --freeze never -p freeze=try', 2, 'disagree'],
  ['volume group-snapshot x typo typos', 3, 'Did you mean "typo"?'],
  ['volume delete --group monday', 3, 'See "hawser volume list --groups".'],
  ['volume create x --size lots', 2, '"lots" is not a size'],
  ['volume create x --size 0', 2, 'size of zero'],
  ['volume create x --size 10', 2, 'as in 10Mi or 10Gi'],
  ['volume expand typo --size 20', 2, 'Add a unit'],
  ['volume create x --fs-type xfs -p fsType=ext4', 2, 'disagree'],
  ['volume clone typo x --fs-type xfs -p csi.storage.k8s.io/fstype=ext4', 2, 'disagree'],
  ['volume mount typo ', 2, 'It is empty'],
  ['volume create x --size 900Ti', 5, 'cannot have 900Ti'],
  ['volume create x --secret hunter2', 2, /^(?!.*hunter2).*KEY=FILE/],
  ['volume create x --secret key=hunter2', 2, /^(?!.*hunter2).*"key" cannot be read/],
  ['volume show typos', 3, 'Did you mean "typo"?'],
  ['volume delete --snapshot monday', 3, 'See "hawser volume list --snapshots".'],
  ['volume clone monday x', 3, 'See "hawser volume list" and "hawser volume list --snapshots".'],
  ['volume lisst', 2, 'Did you mean list?'],
  ['node show there', 3, 'There is no node "there"'],
  [`volume list --endpoint ${dir}/none`, 7, 'No driver answers'],
])('fails %s with its exit code and its cause', async (line, exitCode, cause) => {
  await create('typo');
  expect(await run(line)).toMatchObject({ exitCode, stdout: '', stderr: expect.stringMatching(cause) });
  expect(await names()).not.toContain('x');
});

it('counts shared space once, and shows what is still being freed', async () => {
  const GIB = 2 ** 30;
  const pool = (name, size, free, more = {}) => ({
    name,
    size: size * GIB,
    free: free * GIB,
    health: 'healthy',
    ...more,
  });
  const pools = [
    pool('a', 12, 10, { sharesSpace: 'osds', freeing: { count: 2, bytes: 500 * GIB } }),
    pool('b', 11, 10, { sharesSpace: 'osds' }),
    pool('tank', 100, 40),
    pool('tank/k8s', 50, 40),
  ];
  const list = jest.spyOn(engine.nodes, 'list').mockResolvedValue([{ name: 'here', pools }]);
  const [nodes, volumes] = await Promise.all([run('node list'), run('volume list')]).finally(() => list.mockRestore());
  expect(nodes.stdout).toMatch(/here +healthy +4 +113Gi +50Gi +2 deleted \(500Gi\)/);
  expect(volumes.stdout).toMatch(/\n\nPool a on node here is still freeing the space of 2 deleted .* \(500Gi\)\.$/);
});

it("shows a holder's condition", async () => {
  const { holders, ...rest } = hold(await create('sick'), 'here');
  holds = [{ ...rest, holders: [{ ...holders[0], condition: 'The helper has ended.' }] }];
  const shown = await Promise.all([run('volume show sick'), run('node show')]).finally(() => (holds = []));
  for (const { stdout } of shown) expect(stdout).toContain('held: The helper has ended.');
});

it('says how to write a relative path that was taken for a name', async () => {
  expect(await hawser(['volume', 'unmount', 'backends/local'], { cwd: dir })).toMatchObject({
    exitCode: 3,
    stderr: expect.stringContaining('write it as "./backends/local"'),
  });
});

it('keeps control characters in a name away from the terminal', async () => {
  await create('odd\x1b[2J\nname');
  expect((await run('volume list')).stdout).toContain('odd\\x1b[2J\\x0aname');
});

it("shows a node's pools", async () => {
  expect((await run('node list')).stdout).toMatch(/^NAME +STATUS.*\nhere +healthy +1 /);
  expect(await json('node show here')).toMatchObject({
    topology: { 'hawser.dev/node': 'here' },
    pools: [{ name: 'local' }],
  });
});

it("shows the driver's own node, and asks a controller's user for a name", async () => {
  expect(await json('node show')).toMatchObject({ name: 'here' });
  // On a shared store, a controller has no record of its own.
  const nodes = { ...engine.nodes, list: async () => [] };
  const machine = { ...engine.machine, role: 'controller' } as const;
  const other = `unix://${dir}/controller.sock`;
  const served = await serveCsi({ ...engine, machine, mounts: undefined, nodes }, { endpoint: other });
  const result = await run(`node show --endpoint ${other}`);
  await served.stop();
  expect(result).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('Name a node') });
});

it('names the holders, and fences the one that is chosen', async () => {
  holds = [hold(await create('shared'), 'one', 'two')];
  expect((await run('volume show shared')).stdout).toMatch(
    /two +ReadOnlyMany +held .* shop\/db-0\n.*The fence failed/s,
  );
  expect(await run('volume fence shared')).toMatchObject({ exitCode: 2, stderr: expect.stringContaining('--node') });
  expect(revoke).not.toHaveBeenCalled();
  expect(await run('volume fence shared --node two --reason unplugged')).toMatchObject({ exitCode: 0 });
  expect(revoke.mock.calls.map(([request]) => request)).toEqual([
    { key: 'key', token: 'two-token', reason: 'unplugged' },
  ]);
  holds = [];
});

it('asks before it deletes, if a person is there', async () => {
  const preload = join(dir, 'terminal.cjs');
  writeFileSync(preload, 'process.stdin.isTTY = true;');
  const env = { HAWSER_ENDPOINT: endpoint, NODE_OPTIONS: `--require ${preload}` };
  const answer = (input: string) => hawser(['volume', 'delete', 'dear'], { env, input });
  await create('dear');
  const declined = { exitCode: 4, stderr: expect.stringContaining('Delete volume dear and all of its data? [y/N]') };
  expect(await Promise.all(['\n', ''].map(answer))).toMatchObject([declined, declined]);
  expect(await names()).toContain('dear');
  expect(await answer('y\n')).toMatchObject({ exitCode: 0 });
  expect(await names()).not.toContain('dear');
});

it('lists volumes without loading a back end or Kubernetes', async () => {
  const coverage = join(dir, 'coverage');
  await hawser(['volume', 'list'], { env: { HAWSER_ENDPOINT: endpoint, NODE_V8_COVERAGE: coverage } });
  const { result } = JSON.parse(readFileSync(join(coverage, readdirSync(coverage)[0]), 'utf8'));
  const packages = result.flatMap(({ url }) => /\/packages\/([^/]+)\/dist\//.exec(url)?.[1] ?? []);
  expect(new Set(packages)).toEqual(new Set(['cli', 'driver', 'frontend-csi', 'sdk']));
  // Of the driver, only the entry with its defaults.
  expect(result.filter(({ url }) => /\/(driver|frontend-csi)\/dist\/index\.js/.test(url))).toEqual([]);
});

it('measures a driver, and leaves no volume behind', async () => {
  const before = await names();
  const { results } = await json(`bench --no-mount --volumes 4 --in-flight 2 --size 1Mi --dir ${dir}`);
  expect(results.map(({ call, inFlight }) => `${call} ${inFlight}`)).toEqual(
    [1, 2].flatMap((inFlight) => ['CreateVolume', 'DeleteVolume', 'cycle'].map((call) => `${call} ${inFlight}`)),
  );
  for (const { medianMs, p99Ms } of results) expect(p99Ms).toBeGreaterThanOrEqual(medianMs);
  const failed = { exitCode: 7, stderr: 'hawser: The array is down.' };
  expect(await run(`bench --volumes 4 --size 1Mi --dir ${dir}`)).toMatchObject(failed);
  expect(readdirSync(dir).filter((name) => name.startsWith('hawser-bench'))).toEqual([]);
  expect(await names()).toEqual(before);
});
