import { Status } from '@hawser/frontend-csi/client';
import { type Claim, newName } from './claim.js';
import { now, record } from './history.js';
import type { Group } from './orchestrator.js';

/** After one of these, the driver may still be at work. */
const NO_ANSWER = [Status.DEADLINE_EXCEEDED, Status.CANCELLED, Status.ABORTED, undefined];

/** Snapshots the claims' volumes as a group. Each claim then has its member in place of its last snapshot. */
export async function takeGroup(claims: Claim[]) {
  const [{ csi }] = claims;
  const group: Group = { name: newName('g'), members: [], wanted: claims.length };
  group.members = claims.map((claim) => ({ ...claim.planSnapshot(claim.flavor.form === 'ext4'), group }));
  const start = now();
  let isAnswered = true;

  const lookForRemains = async () => {
    const listed = await Promise.all(group.members.map(({ of }) => csi.snapshotsOf(of)));
    const left = listed.flat().filter((id) => !claims.some(({ snapshotIds }) => snapshotIds.has(id)));
    record('refusal', { start, group: group.name, volume: group.members[0].of.name, left });
  };
  const attempt = () =>
    csi.createGroup(group).catch(async (error) => {
      isAnswered &&= !NO_ANSWER.includes(error.cause?.code);
      if (isAnswered) await lookForRemains().catch(() => undefined);
      throw error;
    });

  await csi.capture(attempt, () => Promise.all(claims.map((claim) => claim.stop())));
  await Promise.all(claims.map((claim, index) => claim.keep(group.members[index])));
}
