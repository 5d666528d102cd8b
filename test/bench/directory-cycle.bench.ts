// A directory volume's whole life over CSI, 16 at a time, beside the same folders and mounts made by bare commands.
// The commands keep no record and sync nothing.
import { join } from 'node:path';
import { execa } from 'execa';
import { median, repeat, rounded, startLoad, timed } from './csi-load.js';

const IN_FLIGHT = 16;
const CYCLES = 320;
const ROUNDS = 5;

const BARE = `for _ in $(seq "$2"); do
  mkdir "$1-data"; mkdir "$1-staging"; mount --bind "$1-data" "$1-staging"; mkdir "$1"; mount --bind "$1-staging" "$1"
  umount "$1"; rmdir "$1"; umount "$1-staging"; rm -r "$1-data"; rmdir "$1-staging"
done`;

export default async function () {
  const load = await startLoad('directory');
  const rate = async (work: () => Promise<void>) => (1000 * CYCLES) / (await timed(work));
  const hawser = () => repeat(CYCLES, IN_FLIGHT, load.cycle);
  const shell = (index: number) =>
    execa('sh', ['-ec', BARE, 'sh', join(load.dir, `bare-${index}`), `${CYCLES / IN_FLIGHT}`]);
  try {
    const cold = await rate(hawser);
    const [ours, bare]: number[][] = [[], []];
    for (let round = 0; round < ROUNDS; round += 1) {
      ours.push(await rate(hawser));
      bare.push(await rate(() => repeat(IN_FLIGHT, IN_FLIGHT, shell)));
    }
    return {
      cyclesPerSecond: rounded(median(ours)),
      firstRoundCyclesPerSecond: rounded(cold),
      bareCyclesPerSecond: rounded(median(bare)),
      timesBareRate: rounded(median(ours) / median(bare)),
    };
  } finally {
    await load.stop();
  }
}
