// Prints the figures of fence.bench.ts. FENCE_CUTS is how many OSDs are cut off, one after the other.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import backend from '@hawser/backend-ceph';
import { backgroundCall, createLogger } from '@hawser/sdk';
import { startEngine } from '@hawser/sdk/engine';
import { abandon, createImages, shell, whenClean } from '../lab/ceph-fences.js';
import { scratch, startCeph } from '../lab/labs.js';

const [VOLUMES, ROUNDS, CUTS] = [20, 5, Number(process.env.FENCE_CUTS ?? 3)];
/** About when failover begins to fence. */
const DETECTION_MS = 5000;
/** Failover writes to the API server before each fence, so they do not all begin at once. */
const STAGGER_MS = 15;

const log = createLogger('silent');
const seconds = (ms: number) => Number((ms / 1000).toFixed(2));
const summary = (values: number[]) => ({
  median: seconds(values.sort((a, b) => a - b)[values.length >> 1]),
  longest: seconds(Math.max(...values)),
});

const ceph = await startCeph({ env: { CEPH_LAB_OSDS: '3', CEPH_LAB_FS: '0' } });
const config = { configFile: ceph.configFile };
const engine = await startEngine({ backend, config, node: 'bench', store: 'embedded', dataDir: scratch(), log });

/** Returns when the fences began, and when the first and the last of them returned. */
async function fence(lost: Awaited<ReturnType<typeof abandon>>) {
  const start = Date.now();
  const ends = await Promise.all(
    lost.map(async ({ ref, client }, index) => {
      await sleep(index * STAGGER_MS);
      await engine.resolve(backend.fencer!).fence(ref, client, backgroundCall(log, AbortSignal.timeout(90_000)));
      return Date.now();
    }),
  );
  return { start, first: Math.min(...ends), last: Math.max(...ends) };
}

/** The monitor logs this as it proposes the new map. */
function markedDownAt(osd: string) {
  const lines = readFileSync(join(ceph.dir, 'log/cluster.log'), 'utf8').split('\n');
  const line = lines.findLast((text) => text.includes(`${osd} failed`))!;
  console.error(line);
  const [stamp] = line.split(' ');
  return Number(stamp) * 1000 || Date.parse(stamp);
}

try {
  // Ceph marks an OSD down when OSDs on two other hosts report it.
  await shell(
    ceph,
    `for n in 0 1 2; do ceph osd crush set osd.$n 1 root=default host=host$n; done
     ceph osd pool create volumes 128; ceph osd pool set volumes size 3; rbd pool init volumes
     ceph tell mon.a config set paxos_propose_interval 1; ceph tell mon.a config set paxos_min_wait 0.05`,
  );
  await whenClean(ceph, 'volumes');
  const images = await createImages(engine, 'volumes', VOLUMES);
  const [one, many, withOsd] = [[] as number[], [] as Awaited<ReturnType<typeof fence>>[], [] as object[]];
  for (let round = 0; round < ROUNDS; round++) {
    const single = await fence(await abandon(ceph, images.slice(0, 1)));
    one.push(single.last - single.start);
    many.push(await fence(await abandon(ceph, images)));
  }
  for (const osd of ceph.daemons('osd').slice(0, CUTS)) {
    const lost = await abandon(ceph, images);
    await whenClean(ceph, 'volumes');
    // A stopped process keeps its sockets, so it is silent as after a link cut.
    process.kill(ceph.pidOf(osd), 'SIGSTOP');
    const cut = Date.now();
    await sleep(DETECTION_MS);
    const { first, last } = await fence(lost);
    await sleep(2000);
    const markedDown = seconds(markedDownAt(osd) - cut);
    withOsd.push({ markedDown, firstFenced: seconds(first - cut), lastFenced: seconds(last - cut) });
    process.kill(ceph.pidOf(osd), 'SIGCONT');
  }
  const twentyVolumes = {
    untilLast: summary(many.map(({ start, last }) => last - start)),
    firstToLast: summary(many.map(({ first, last }) => last - first)),
  };
  console.log(JSON.stringify({ oneVolume: summary(one), twentyVolumes, sinceCutWithOsd: withOsd }));
} finally {
  await engine.stop(1000);
  await ceph.stop();
}
