// What each call costs with 10,000 volumes of which 250 are mounted, beside a tenth as many. Each driver has a mount namespace.
import { CYCLE, type Load, median, repeat, rounded, startLoad, timed } from './csi-load.js';

const CALLS = ['create', 'stage', 'publish', 'stats', 'get', 'find', ...CYCLE.slice(3)] as const;
const [LISTINGS, PAGE] = [5, 100];

interface Driver {
  load: Load;
  volumes: number;
  times: Record<string, number[]>;
}

/** Each driver makes as many calls, or the compiler would have warmed the larger one up further. */
async function startWith(type: 'directory' | 'image', volumes: number): Promise<Driver> {
  console.error(`Adding ${volumes} volumes of the type ${type}.`);
  const load = await startLoad(type, 16 * 2 ** 20, ['unshare', '--mount']);
  await repeat(10_000, 32, async (index) => {
    const volume = load.volume();
    await volume.create();
    if (index >= volumes) return volume.delete();
    if (index % 40 === 0) await volume.stage().then(volume.publish);
  });
  await repeat(200, 4, load.cycle);
  return { load, volumes, times: {} };
}

/** The drivers take turns, so that a machine whose speed drifts slows them alike. */
async function measure(rounds: number, ...drivers: Driver[]) {
  for (let round = 0; round < rounds; round += 1) {
    for (const { load, volumes, times } of drivers) {
      const volume = load.volume();
      for (const call of CALLS) (times[call] ??= []).push(await timed(volume[call]));
      if (round < LISTINGS) (times.meanPage ??= []).push((await timed(() => load.listAll(PAGE))) / (volumes / PAGE));
    }
  }
  await Promise.all(drivers.map(({ load }) => load.stop()));
  return drivers.map(({ times }) => times);
}

function compare([few, many]: Driver['times'][]) {
  const figures = (call: string) => {
    const [before, after] = [median(few[call]), median(many[call])];
    return { with1000Ms: rounded(before), with10000Ms: rounded(after), ratio: rounded(after / before) };
  };
  return Object.fromEntries(Object.keys(few).map((call) => [call, figures(call)]));
}

export default async function () {
  const directories = await measure(200, await startWith('directory', 1000), await startWith('directory', 10_000));
  // Loop devices belong to the whole machine, so these two cannot run side by side.
  const few = await measure(100, await startWith('image', 1000));
  const many = await measure(100, await startWith('image', 10_000));
  return { directories: compare(directories), images: compare([...few, ...many]) };
}
