// Create, snapshot and delete through CSI, each beside the bare `zfs` command, in the guest.
import { type ZfsGuest, startZfsGuest } from '../lab/zfs-guest.js';
import { median, rounded, timed } from './csi-load.js';

const WARM_UP = 3;
const ROUNDS = 21;
const STEPS = ['create', 'snapshot', 'deleteSnapshot', 'delete'] as const;
/** The flags make what Hawser makes, but for its labels. A plain zvol takes one commit less, for `volmode`. */
const KINDS = {
  dataset: { fstype: 'zfs', flags: '-o mountpoint=legacy -o quota=32M' },
  zvol: { fstype: 'ext4', flags: '-V 32M -o volmode=dev' },
  plainZvol: { fstype: 'ext4', flags: '-V 32M' },
};

export default async function () {
  const lab = await startZfsGuest();
  await lab.serve();
  return measure(lab).finally(() => lab.stop());
}

async function measure(lab: ZfsGuest) {
  /** Timed inside the guest by the shell, so that nothing but the command counts. */
  const bare = async (command: string) =>
    Number(await lab.sh(`s=\${EPOCHREALTIME/.}; ${command}; echo $((\${EPOCHREALTIME/.} - s)); udevadm settle`)) / 1000;
  const throughCsi = async (call: () => Promise<unknown>) => {
    const ms = await timed(call);
    await lab.sh('udevadm settle');
    return ms;
  };

  const kinds = Object.entries(KINDS).map(([kind, how]) => ({
    kind,
    ...how,
    samples: STEPS.map(() => ({ zfs: [] as number[], csi: [] as number[] })),
  }));
  // The kinds take turns, since the guest and the driver both speed up as they run.
  for (let round = 0; round < WARM_UP + ROUNDS; round++) {
    console.error(`round ${round + 1}`);
    for (const { kind, fstype, flags, samples } of kinds) {
      const name = `${kind}-${round}`;
      let [volume, snapshot] = ['', ''];
      const pairs = [
        [`zfs create ${flags} tank/bare`, async () => (volume = await lab.create(name, { poolname: 'tank', fstype }))],
        ['zfs snapshot tank/bare@s', async () => (snapshot = await lab.snapshot(name, volume))],
        ['zfs destroy tank/bare@s', () => lab.removeSnapshot(snapshot)],
        ['zfs destroy tank/bare', () => lab.remove(volume)],
      ] as const;
      for (const [step, [command, call]] of pairs.entries()) {
        samples[step].zfs.push(await bare(command));
        samples[step].csi.push(await throughCsi(call));
      }
    }
  }

  const figures: Record<string, unknown> = {};
  for (const { kind, samples } of kinds) {
    figures[kind] = Object.fromEntries(
      STEPS.map((step, index) => {
        const [zfs, csi] = [samples[index].zfs, samples[index].csi].map((all) => median(all.slice(WARM_UP)));
        return [step, { zfsMs: rounded(zfs), csiMs: rounded(csi), ratio: rounded(csi / zfs) }];
      }),
    );
  }

  // What any call pays for emulated gRPC and JavaScript.
  const probes: number[] = [];
  while (probes.length < ROUNDS) probes.push(await timed(() => lab.identity.probe()));
  return { ...figures, emptyCallMs: rounded(median(probes)) };
}
