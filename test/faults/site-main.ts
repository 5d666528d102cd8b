// One site's process: it takes its plan as JSON, prints its history, and finishes when its input ends.
import { tmpdir } from 'node:os';
import { mounts, run } from './machine.js';
import { type Fault, Nemesis } from './nemesis.js';
import * as onNode from './node-faults.js';
import * as onProcess from './process-faults.js';
import { Random } from './random.js';
import { SITES, type SiteKind } from './sites.js';
import { Workload } from './workload.js';

const { coverMount, copyMounts, stopFilesystem, fillDisk, readOnlyDisk, blindDriver, replicateVolume } = onNode;
const { killDriver, stallDriver, pauseDriver, killDaemon, pauseDaemon, killHelpers, pauseHelpers } = onProcess;
const { killDuringFreeze, pauseDuringFreeze, killDuringRekey, killDuringMove } = onProcess;

const times = (count: number, faults: Fault[]) => Array.from({ length: count }, () => faults).flat();
const anywhere = [killDriver, stallDriver, coverMount, copyMounts, stopFilesystem, killDuringFreeze];
const damage = (['remove', 'truncate', 'zero'] as const).map(onNode.damageState);

const DECKS: Record<SiteKind, Fault[]> = {
  local: [...times(3, [...anywhere, fillDisk]), ...damage, readOnlyDisk, blindDriver],
  routed: [
    ...times(3, [...anywhere, fillDisk, replicateVolume, killDuringMove, killDaemon('etcd')]),
    ...damage,
    readOnlyDisk,
    pauseDriver,
    pauseDuringFreeze,
    { ...pauseDaemon('etcd'), group: 'narrow' },
  ],
  ceph: [
    ...['mon', 'mgr', 'OSD', 'MDS', 'etcd'].flatMap((name) => [pauseDaemon(name), killDaemon(name)]),
    ...(['RBD', 'CephFS'] as const).flatMap((type) => [pauseHelpers(type), killHelpers(type)]),
    ...anywhere,
    pauseDriver,
    damage[0],
  ],
  guest: [...times(5, [killDuringRekey]), ...anywhere, fillDisk, damage[0], readOnlyDisk],
};

const { kind, seed, hawser, logPrefix, patience, release, kinds = '' } = JSON.parse(process.argv[2]);
const deck = DECKS[kind].filter((fault) => new RegExp(kinds).test(fault.kind));
if (deck.length === 0) throw new Error(`No fault of the site ${kind} matches "${kinds}".`);
let stopping = false;
process.stdin.on('end', () => (stopping = true)).resume();

// This mount namespace began as a copy, which would keep other tests' volumes busy. Unmounting here does not reach them.
const lab = process.env.HAWSER_LAB_DIR;
for (const { path } of mounts().reverse()) {
  const isForeign = path.startsWith(`${tmpdir()}/`) && ![lab, hawser].some((own) => own.startsWith(`${path}/`));
  if (isForeign) await run('umount', '-c', '--lazy', path).catch(() => undefined);
}

const random = new Random(seed);
const site = await SITES[kind]({ hawser, logPrefix, release });
if (patience) site.recoveryMs = patience * 1000;
site.isNewer = !release;
const workload = new Workload(site, random.fork('workload'));
const nemesis = new Nemesis(deck, site, workload, random.fork('nemesis'));
await workload.all('renew');
await workload.settle();
// So that even a short run moves a volume of each kind, where they can move.
await workload.all('move');
await workload.beginWithGroup();
while (!stopping) await nemesis.playRound();
await workload.finish();
// with-labs.sh ends the processes and takes away the mounts, as it does if this process dies.
process.stdout.write('\n', () => process.exit(0));
