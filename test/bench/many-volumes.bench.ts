// What each call costs with 10,000 volumes of which 250 are mounted, beside a tenth as many.
import { CYCLE, type Load, median, repeat, rounded, startLoad, timed } from './csi-load.js';

const CALLS = ['create', 'stage', 'publish', 'stats', 'get', ...CYCLE.slice(3)] as const;
const ROUNDS = 200;

/** The median of each call, made one at a time. */
async function measure(load: Load) {
  const times = CALLS.map((): number[] => []);
  await repeat(ROUNDS, 1, async () => {
    const volume = load.volume();
    for (const [index, call] of CALLS.entries()) times[index].push(await timed(volume[call]));
  });
  return times.map(median);
}

export default async function () {
  const load = await startLoad('directory', 2 ** 20);
  const mounted: ReturnType<Load['volume']>[] = [];
  const add = async (volumes: number) => {
    console.error(`Adding ${volumes} volumes.`);
    await repeat(volumes, 32, async (index) => {
      const volume = load.volume();
      await volume.create();
      if (index % 40 !== 0) return;
      mounted.push(volume);
      await volume.stage();
      await volume.publish();
    });
  };
  try {
    await add(1000);
    // Or the first figures would include the compiler's warming up, and flatter the ratio.
    await repeat(500, 16, load.cycle);
    const few = await measure(load);
    await add(9000);
    const many = await measure(load);
    const figures = (index: number) => ({
      with1000Ms: rounded(few[index]),
      with10000Ms: rounded(many[index]),
      ratio: rounded(many[index] / few[index]),
    });
    return Object.fromEntries(CALLS.map((call, index) => [call, figures(index)]));
  } finally {
    await repeat(mounted.length, 16, (index) => mounted[index].unpublish().then(mounted[index].unstage));
    await load.stop();
  }
}
