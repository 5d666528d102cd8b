// node scripts/release.js TAG
// Fails unless the packages and the chart in this folder all have the tag's version. Then prints the packages' names, each
// after those that it needs, which is the order to publish them in.
import { readFileSync, readdirSync } from 'node:fs';
import { parse } from 'yaml';

const read = (file) => parse(readFileSync(file, 'utf8'));
const files = readdirSync('packages').map((folder) => `packages/${folder}/package.json`);
const packages = new Map(files.map((file) => [read(file).name, { file, ...read(file) }]));

const needsOf = ({ dependencies, peerDependencies }) =>
  Object.entries({ ...dependencies, ...peerDependencies }).filter(([name]) => packages.has(name));

function disagreements(version) {
  const chart = read('deploy/chart/Chart.yaml');
  const versions = [
    ['package.json: version', read('package.json').version],
    ['deploy/chart/Chart.yaml: version', chart.version],
    ['deploy/chart/Chart.yaml: appVersion', chart.appVersion],
    ["deploy/chart/values.yaml: the image's tag", read('deploy/chart/values.yaml').image.split(':').at(-1)],
    ...[...packages.values()].flatMap((manifest) => [
      [`${manifest.file}: version`, manifest.version],
      ...needsOf(manifest).map(([name, range]) => [`${manifest.file}: ${name}`, range.replace(/^\^/, '')]),
    ]),
  ];
  return versions.filter(([, found]) => found !== version).map(([where, found]) => `${where} is ${found}`);
}

const withNeeds = (name) => [...needsOf(packages.get(name)).flatMap(([need]) => withNeeds(need)), name];

const [, version] = /^v(\d+\.\d+\.\d+)$/.exec(process.argv[2]) ?? [];
const wrong = version && disagreements(version);
if (!version) {
  console.error('Give the tag of the release, such as v1.2.3.');
  process.exitCode = 1;
} else if (wrong.length > 0) {
  console.error([`These must be ${version}. Correct them, and tag again.`, ...wrong].join('\n'));
  process.exitCode = 1;
} else {
  console.log([...new Set([...packages.keys()].flatMap(withNeeds))].join('\n'));
}
