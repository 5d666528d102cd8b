// The steps that change a volume and leave its data as it is.
import { randomUUID } from 'node:crypto';
import type { Claim } from './claim.js';
import { ioMaxFiles, until } from './machine.js';

/** Far above what a pod needs, and apart from any other program's, or site's. */
const LEAST_IOPS = 1_000_000 + (process.pid % 1000) * 1000;
const APPLY_MS = 15_000;

export const newSecret = () => ({ encryptionPassphrase: randomUUID() });

export function ownLimits() {
  const isOwn = (iops: number) => iops >= LEAST_IOPS && iops < LEAST_IOPS + 1000;
  return ioMaxFiles()
    .flatMap((text) => text.split('\n'))
    .filter((line) => isOwn(Number(/wiops=(\d+)/.exec(line)?.[1])));
}

let changes = 0;

/** Where the kernel can enforce a limit, the step ends only once it does so for a pod that is writing. */
export function modify(claim: Claim) {
  const { csi, volume } = claim;
  const maxWriteIops = String(LEAST_IOPS + (changes++ % 1000));
  const isInForce = () => !claim.writing || ioMaxFiles().every((text) => text.includes(`wiops=${maxWriteIops}`));
  return csi.retry(async () => {
    await csi.modify(volume, { maxWriteIops });
    if (!(await until(isInForce, APPLY_MS, 200))) throw new Error('A limit: it is not in io.max');
  });
}

/** It may fail for good, since the mount may be dead or gone. */
export function trim({ csi, volume }: Claim) {
  return csi.retry(() => csi.trim(volume), 3).catch(() => undefined);
}

/** A new pod opens the volume after each attempt, however that ended. A Secret has both passphrases until one succeeds. */
export async function rekey(claim: Claim) {
  const { csi, volume, random } = claim;
  const next = volume.secrets && newSecret();
  if (random.oneIn(3)) await claim.stop();
  volume.secrets &&= { ...next, previousEncryptionPassphrase: volume.secrets.encryptionPassphrase };
  await csi.retry(async () => {
    claim.rekeying = true;
    const [outcome] = await Promise.allSettled([csi.rekey(volume)]);
    claim.rekeying = false;
    if (outcome.status === 'fulfilled') volume.secrets = next;
    await claim.reschedule();
    if (outcome.status === 'rejected') throw outcome.reason;
  });
}
