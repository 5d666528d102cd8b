// npm run image [-- --tag NAME --base IMAGE --apt-source FILE --builder docker|podman|buildah]
// Gathers the bundled packages, and the libraries that they leave unbundled, and builds deploy/Containerfile on them.
// The native addons are this machine's, so build on Linux with the cluster's architecture.
import { cpSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { execaSync } from 'execa';

const REPO = new URL('..', import.meta.url).pathname;
const UNBUNDLED = ['koffi', 'lmdb', 'etcd3'];

const manifestOf = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

const { values } = parseArgs({
  options: {
    tag: { type: 'string', default: `hawser:${manifestOf(REPO).version}` },
    base: { type: 'string' },
    'apt-source': { type: 'string' },
    builder: { type: 'string', default: 'docker' },
  },
});

function gather(context) {
  for (const name of readdirSync(join(REPO, 'packages'))) {
    const folder = join(REPO, 'packages', name);
    for (const file of ['package.json', 'LICENSE', ...manifestOf(folder).files])
      cpSync(join(folder, file), join(context, 'node_modules/@hawser', name, file), { recursive: true });
  }
  const query = UNBUNDLED.map((name) => `#${name}, #${name} *`).join(', ');
  for (const { location } of JSON.parse(execaSync('npm', ['query', query], { cwd: REPO }).stdout))
    cpSync(join(REPO, location), join(context, location), { recursive: true });
  mkdirSync(join(context, 'bin'));
  symlinkSync('../lib/node_modules/@hawser/cli/bin/hawser.cjs', join(context, 'bin/hawser'));
}

const context = mkdtempSync(join(tmpdir(), 'hawser-image-'));
try {
  gather(context);
  const options = ['--file', join(REPO, 'deploy/Containerfile'), '--tag', values.tag];
  if (values.base) options.push('--build-arg', `BASE=${values.base}`);
  if (values['apt-source']) options.push('--build-arg', `APT_SOURCE=${readFileSync(values['apt-source'], 'utf8')}`);
  execaSync(values.builder, ['build', ...options, context], { stdio: 'inherit' });
} finally {
  rmSync(context, { recursive: true });
}
