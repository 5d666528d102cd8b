// Gathers the bundled packages, and the libraries that they leave unbundled, and builds deploy/Containerfile on them.
// The native addons are this machine's, so build on Linux with the cluster's architecture.
import { cpSync, mkdirSync, mkdtempSync, readFileSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Command } from 'commander';
import { execaSync } from 'execa';

const REPO = new URL('..', import.meta.url).pathname;
const UNBUNDLED = ['koffi', 'lmdb', 'etcd3'];

const manifestOf = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8'));

const program = new Command('npm run image --')
  .option('--tag <name>', "the image's name", `hawser:${manifestOf(REPO).version}`)
  .option('--base <image>', 'another base image')
  .option('--apt-source <file>', 'an apt source, for a newer Ceph')
  .option('--builder <program>', 'docker, podman or buildah', 'docker')
  .parse();
const { tag, base, aptSource, builder } = program.opts();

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
  const options = ['--file', join(REPO, 'deploy/Containerfile'), '--tag', tag];
  if (base) options.push('--build-arg', `BASE=${base}`);
  if (aptSource) options.push('--build-arg', `APT_SOURCE=${readFileSync(aptSource, 'utf8')}`);
  gather(context);
  execaSync(builder, ['build', ...options, context], { stdio: 'inherit' });
} catch (error) {
  console.error(`The image was not built. ${error.message}`);
  process.exitCode = 1;
} finally {
  rmSync(context, { recursive: true });
}
