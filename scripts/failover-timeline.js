// Draws the median failover: npm run -s bench -- failover --json | node scripts/failover-timeline.js >docs/failover-timeline.svg
import { json } from 'node:stream/consumers';

const STEPS = {
  noticing: 'The heartbeat is late, and probes fail',
  fencing: 'Ceph fences the old client',
  deletingThePod: 'The pod is deleted',
  startingElsewhere: 'A new pod starts, and writes',
};
const [LEFT, PER_SECOND, ROW] = [290, 50, 28];

const { medianStepSeconds } = await json(process.stdin);
const xOf = (seconds) => Math.round(LEFT + seconds * PER_SECOND);
let end = 0;
const bars = Object.entries(STEPS).map(([step, label], row) => {
  const [seconds, y] = [medianStepSeconds[step], 12 + row * ROW];
  const from = xOf(end);
  end += seconds;
  return `<text x="10" y="${y + 14}">${label}</text>
<rect x="${from}" y="${y}" width="${Math.max(xOf(end) - from, 2)}" height="18" fill="#2f6fb3"/>
<text x="${xOf(end) + 8}" y="${y + 14}">${seconds} s</text>`;
});
const bottom = 16 + bars.length * ROW;
const ticks = Array.from(
  { length: Math.ceil(end) + 1 },
  (_, second) => `<path d="M${xOf(second)} 8V${bottom}" stroke="#ddd"/>
<text x="${xOf(second)}" y="${bottom + 16}" text-anchor="middle">${second === 0 ? 'cut' : `${second} s`}</text>`,
);
const size = `width="${xOf(Math.ceil(end)) + 60}" height="${bottom + 28}"`;
console.log(`<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13" fill="#222">
<title>The steps of a failover, in seconds from the cut</title>
<rect ${size} fill="#fff"/>
${[...ticks, ...bars].join('\n')}
</svg>`);
