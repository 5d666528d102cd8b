// The driver's memory and descriptors over 100,000 calls: whole cycles, with the questions that Kubernetes repeats.
import { CYCLE, repeat, rounded, startLoad } from './csi-load.js';

const CALLS = 100_000;
const SAMPLES = 10;
const QUESTIONS = Array.from({ length: 7 }, () => ['stats', 'get'] as const).flat();
const LIFE = [...CYCLE.slice(0, 3), ...QUESTIONS, ...CYCLE.slice(3)];

export default async function () {
  const load = await startLoad('directory');
  const samples = [];
  try {
    while (samples.length < SAMPLES) {
      await repeat(CALLS / SAMPLES / LIFE.length, 16, async () => {
        const volume = load.volume();
        for (const call of LIFE) await volume[call]();
      });
      samples.push(load.usage());
      console.error(`${(samples.length * CALLS) / SAMPLES} calls made.`);
    }
  } finally {
    await load.stop();
  }
  return {
    callsBetweenSamples: CALLS / SAMPLES,
    residentMiB: samples.map(({ residentMiB }) => rounded(residentMiB)).join(' '),
    descriptors: samples.map(({ descriptors }) => descriptors).join(' '),
  };
}
