import { setTimeout as sleep } from 'node:timers/promises';
import { Status } from '@hawser/frontend-csi/client';
import type { Claim } from './claim.js';
import { now, record } from './history.js';

const ENDED = ['done', 'cancelled', 'failed'];
const LOOK_MS = 40;

/** The volume goes to the other node. Its pod writes until the move waits for it, and new pods ask for it on both nodes. */
export async function move(claim: Claim) {
  const { csi, random, site, volume } = claim;
  const [[from], start] = [volume.nodes, now()];
  const to = site.nodes.find((node) => node !== from);
  const earlier = await csi.retry(() => csi.getMove(volume));
  let state: typeof earlier;
  const look = async () => {
    const seen = await csi.getMove(volume);
    if (seen && seen.id !== earlier?.id) [state, claim.movePhase] = [seen, seen.phase];
    return state;
  };
  const hasEnded = () => ENDED.includes(state.phase);
  // A request that got no answer may have begun it.
  await csi.retry(async () => {
    while (!(await look())) await csi.moveVolume(volume, to);
  });
  const watching = (async () => {
    while (!hasEnded()) await sleep(LOOK_MS).then(() => csi.retry(look));
  })();
  watching.catch(() => undefined);

  const cancel = async () => {
    await sleep(random.between(0, 400));
    const unlessTooLate = (error) => error.cause?.code !== Status.FAILED_PRECONDITION && Promise.reject(error);
    return csi.retry(() => csi.cancelMove(volume).then(() => true, unlessTooLate));
  };
  const makeWay = async () => {
    await csi.wait('A move: it does not stop copying', () => state.phase !== 'copying');
    await sleep(random.between(0, 300));
    while (!hasEnded()) {
      await claim.tryToStart(random.pick(site.nodes));
      await claim.stop();
      csi.obstacle = `A move: it is still ${state.phase}. ${state.problem ?? ''}`;
      await sleep(random.between(100, 400));
    }
  };
  const [cancelled] = await Promise.all([random.oneIn(4) && cancel(), makeWay(), watching]);

  const { phase, problem } = state;
  const found = site.nodesWith(volume.name);
  record('move', { start, volume: volume.name, from: from.name, to: to.name, phase, problem, cancelled, found });
  [volume.nodes, claim.movePhase] = [[phase === 'done' ? to : from], undefined];
  await claim.reschedule();
}
