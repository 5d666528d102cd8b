// The files of docs/standalone.md under a real Nomad, with Ceph RBD through a helper process.
import { uptime } from 'node:os';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { codeBlocks, commandsIn } from '../../code-blocks.js';
import { otherThan } from '../failover-cluster.js';
import { WRITER, acknowledgedIn, judge } from '../failover-history.js';
import { reporting } from '../installed.js';
import { type CephLab, type KubeLab, LAB_START_MS, eventually, startCeph, startKube } from '../labs.js';
import { CLIENTS, type NomadLab, startNomad } from '../nomad.js';

const [PLUGIN, VOLUME, APP] = codeBlocks('standalone.md', 'hcl');
const NODES = ['node1', 'node2'];
const ETCD = '10.77.0.1:2479';

let kube: KubeLab;
let ceph: CephLab;
let nomad: NomadLab;

const noted = reporting(() => nomad);
const soon = <T>(check: () => Promise<T>, limitMs = 40_000) => eventually(check, limitMs, 1000);
const exec = (job: string, script: string) =>
  nomad.run('alloc', 'exec', '-i=false', '-t=false', '-job', job, 'sh', '-c', script);
const allocationsOf = async (job: string, status: string) =>
  (await nomad.read(`job/${job}/allocations`)).filter(({ ClientStatus }) => ClientStatus === status);
const runningOf = (job: string) => allocationsOf(job, 'running');
const pluginIsHealthy = () =>
  soon(async () =>
    expect(await nomad.read('plugin/csi/ceph')).toMatchObject({ ControllersHealthy: 2, NodesHealthy: 2 }),
  );
const mountsOn = async (node: string) => (await kube.on(node, ['findmnt', '-rno', 'TARGET'])).stdout;

async function acknowledgedBy({ ID, NodeName }) {
  const log = `/var/lib/nomad/alloc/${ID}/alloc/logs/writer.stdout.0`;
  return acknowledgedIn((await kube.on(NodeName, ['cat', log], { stripFinalNewline: false })).stdout);
}

const volumeNamed = (name: string) => VOLUME.replaceAll('"data"', `"${name}"`);
const idleJobOn = (name: string) =>
  APP.replace('job "app"', `job "${name}"`)
    .replace(/source += "data"/, `source = "${name}"`)
    .replace(/echo .* && /, '');

function submit(text: string) {
  nomad.save('job.nomad.hcl', text);
  return nomad.run('job', 'run', '-detach', 'job.nomad.hcl');
}

function createVolume(text: string) {
  nomad.save('data.hcl', text);
  return nomad.run('volume', 'create', 'data.hcl');
}

beforeAll(
  noted(async () => {
    kube = await startKube();
    const etcd = `etcd --data-dir /var/lib/hawser-etcd --listen-peer-urls http://127.0.0.1:2480 \
      --listen-client-urls http://${ETCD} --advertise-client-urls http://${ETCD}`;
    await kube.on('cp', ['sh', '-c', `setsid -f ${etcd} </dev/null >/var/log/hawser-etcd.log 2>&1`]);
    ceph = await startCeph({ prefix: kube.prefix('cp'), address: '10.77.0.1', env: { CEPH_LAB_FS: '0' } });
    nomad = await startNomad(kube, { HAWSER_SET_configFile: ceph.configFile });
    await submit(PLUGIN.replace('10.0.0.1:2379', ETCD));
    await pluginIsHealthy();
    await createVolume(VOLUME);
    await submit(APP.replace('exec sleep 3600"', () => JSON.stringify('NODE=${node.unique.name}' + WRITER).slice(1)));
    await soon(async () => expect(await exec('app', 'cat /data/visits')).toMatch(/^node\d$/));
  }),
  LAB_START_MS,
);

afterAll(async () => {
  // A halt ends the FUSE helpers in an order in which none waits for itself.
  for (const node of NODES) await kube?.halt(node);
  await kube?.stop();
}, 120_000);

it(
  "shows the job's node as the holder",
  noted(async () => {
    const [{ NodeName }] = await runningOf('app');
    expect(await exec('hawser', 'hawser volume show data --endpoint "$CSI_ENDPOINT"')).toContain(NodeName);
  }),
);

it(
  'keeps the volume writable while the plugin is replaced',
  noted(async () => {
    const before = (await runningOf('hawser')).map(({ ID }) => ID);
    await submit(PLUGIN.replace('10.0.0.1:2379', ETCD).replace('"serve",', '"serve", "--log-level", "info",'));
    await soon(
      async () => expect((await runningOf('hawser')).filter(({ ID }) => !before.includes(ID))).toHaveLength(2),
      70_000,
    );
    await pluginIsHealthy();
    await exec('app', 'echo kept | dd of=/data/note conv=fsync');
  }),
);

it(
  'moves the job and its data off a drained node',
  noted(async () => {
    const [{ NodeID, NodeName }] = await runningOf('app');
    await nomad.run('node', 'drain', '-enable', '-yes', '-detach', '-ignore-system', NodeID);
    await soon(async () => expect(await exec('app', 'cat /data/visits')).toBe(`${NodeName}\n${otherThan(NodeName)}`));
    expect(await mountsOn(NodeName)).not.toContain('/client/csi/');
    await nomad.run('node', 'drain', '-disable', '-yes', NodeID);
  }),
);

it(
  'moves the job off a lost node that still writes, but only once that is fenced',
  noted(async () => {
    const [old] = await runningOf('app');
    const lost = old.NodeName;
    const commands = commandsIn('standalone.md', 'A lost Nomad node')[0].replaceAll('NODE', lost);
    const [fence, freeClaim] = commands.split('\n');
    const isBlocked = async () => (await ceph.run(['ceph', 'osd', 'blocklist', 'ls'])).stdout.includes(CLIENTS[lost]);
    // The node loses Nomad's server and etcd, and keeps Ceph.
    const firewall = (action: string) =>
      kube.on(lost, [
        'sh',
        '-ec',
        `for port in 4647 2479; do iptables -w ${action} OUTPUT -p tcp --dport $port -j DROP; done`,
      ]);

    await firewall('-A');
    try {
      await soon(async () => expect(await allocationsOf('app', 'pending')).toHaveLength(1), 60_000);
      // Nomad frees its claim in the end, whether or not anybody has fenced the node.
      await nomad.sh(freeClaim);
      await soon(() => kube.on(otherThan(lost), ['grep', '-q', `is held by node ${lost}`, '/var/log/nomad.log']));
      const refusedAt = uptime();
      await soon(async () => expect((await acknowledgedBy(old)).at(-1).began).toBeGreaterThan(refusedAt));

      await nomad.sh(fence);
      const fences = [{ node: lost, at: uptime() }];
      expect(await isBlocked()).toBe(true);
      await nomad.sh(freeClaim);
      const acknowledged = await soon(async () => {
        const [next] = await runningOf('app');
        const writes = await acknowledgedBy(next);
        expect(writes.at(9)).toMatchObject({ node: otherThan(lost) });
        return [...(await acknowledgedBy(old)), ...writes];
      });
      expect(judge(acknowledged, await exec('app', 'cat /data/log'), fences)).toEqual({
        lostWrites: 0,
        writesAfterFence: 0,
      });
    } finally {
      await firewall('-D');
    }

    await soon(async () => {
      expect(await mountsOn(lost)).not.toMatch(/client\/csi|\/var\/lib\/hawser/);
      expect(await isBlocked()).toBe(false);
    }, 90_000);
    await pluginIsHealthy();
  }),
);

it(
  'restores a snapshot',
  noted(async () => {
    await exec('app', 'echo saved | dd of=/data/note conv=fsync');
    await nomad.run('volume', 'snapshot', 'create', 'data', 'first');
    const [{ ID }] = (await nomad.read('volumes/snapshot?plugin_id=ceph')).Snapshots;
    await createVolume(`snapshot_id = "${ID}"\n${volumeNamed('copy')}`);
    await submit(idleJobOn('copy'));
    await soon(async () => expect(await exec('copy', 'cat /data/note')).toBe('saved'));
    await nomad.run('volume', 'snapshot', 'delete', 'ceph', ID);
  }),
);

it(
  'expands a volume under its job',
  noted(async () => {
    // The lab's kernel cannot grow a mounted ext4.
    const xfs = volumeNamed('big')
      .replace('ext4', 'xfs')
      .replace(/mkfsOptions.*/, '');
    const gib = async () => Number(await exec('big', 'echo $(( $(stat -fc "%b * %S" /data) ))')) / 2 ** 30;
    await createVolume(xfs);
    await submit(idleJobOn('big'));
    expect(await soon(gib)).toBeLessThan(1);
    await createVolume(xfs.replace('1GiB', '2GiB'));
    expect(await gib()).toBeGreaterThan(1.8);
  }),
);

it(
  'lists and deletes the volumes, and leaves nothing',
  noted(async () => {
    expect((await nomad.read('volumes/external?plugin_id=ceph')).Volumes).toHaveLength(3);
    for (const job of ['app', 'copy', 'big']) await nomad.run('job', 'stop', '-detach', '-purge', job);
    for (const volume of ['data', 'copy', 'big']) await soon(() => nomad.run('volume', 'delete', volume));
    await soon(async () => expect((await ceph.run(['rbd', 'ls'])).stdout).toBe(''));
    for (const node of NODES) expect(await mountsOn(node)).not.toMatch(/client\/csi|\/var\/lib\/hawser/);
  }),
);
