// What each call costs with 10,000 volumes of which 250 are mounted, beside a tenth as many. The two drivers have a mount
// namespace each, and take turns, so that a machine whose speed drifts slows both alike.
import { CYCLE, median, repeat, rounded, startLoad, timed } from './csi-load.js';

const CALLS = ['create', 'stage', 'publish', 'stats', 'get', 'find', ...CYCLE.slice(3)] as const;
const ROUNDS = 200;
const [LISTINGS, PAGE] = [5, 100];

/** Each driver makes as many calls, or the compiler would have warmed the larger one up further. */
async function startWith(volumes: number) {
  console.error(`Adding ${volumes} volumes.`);
  const load = await startLoad('directory', 2 ** 20, ['unshare', '--mount']);
  await repeat(10_000, 32, async (index) => {
    const volume = load.volume();
    await volume.create();
    if (index >= volumes) return volume.delete();
    if (index % 40 === 0) await volume.stage().then(volume.publish);
  });
  await repeat(500, 16, load.cycle);
  return { load, volumes, times: CALLS.map((): number[] => []), pages: [] as number[] };
}

export default async function () {
  const drivers = [await startWith(1000), await startWith(10_000)];
  try {
    for (let round = 0; round < ROUNDS; round += 1) {
      for (const { load, times } of drivers) {
        const volume = load.volume();
        for (const [index, call] of CALLS.entries()) times[index].push(await timed(volume[call]));
      }
    }
    for (let round = 0; round < LISTINGS; round += 1) {
      for (const { load, volumes, pages } of drivers)
        pages.push((await timed(() => load.listAll(PAGE))) / (volumes / PAGE));
    }
    const figures = (samples: number[][]) => {
      const [few, many] = samples.map(median);
      return { with1000Ms: rounded(few), with10000Ms: rounded(many), ratio: rounded(many / few) };
    };
    return {
      ...Object.fromEntries(CALLS.map((call, index) => [call, figures(drivers.map(({ times }) => times[index]))])),
      meanPageOfAListing: figures(drivers.map(({ pages }) => pages)),
    };
  } finally {
    await Promise.all(drivers.map(({ load }) => load.stop()));
  }
}
