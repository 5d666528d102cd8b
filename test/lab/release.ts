import { existsSync } from 'node:fs';
import { mkdir, mkdtemp, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { execa } from 'execa';
import { REPO } from './labs.js';

/** The commit that was last released, which today's code must stay compatible with. */
export const RELEASED_COMMIT = '5865c6901554fbb198fe3c4754b9b0bf87ce80ce';

const CACHE = process.env.HAWSER_LAB_CACHE ?? '/var/cache/hawser-lab';

/** The release's sources, libraries and bundles, once `buildRelease` has returned. */
export const RELEASE = join(CACHE, `release-${RELEASED_COMMIT.slice(0, 7)}`);

/** Builds the release from this repository's history, unless that was done before. Returns its `hawser` command. */
export async function buildRelease(): Promise<string> {
  if (!existsSync(RELEASE)) {
    await requireHistory();
    await mkdir(CACHE, { recursive: true });
    // It gets its name only when it is whole, so an interrupted build is never taken for a finished one.
    const draft = await mkdtemp(`${RELEASE}.draft-`);
    try {
      await build(draft);
      await rename(draft, RELEASE).catch((error: unknown) => {
        // Another run may have finished first.
        if (!existsSync(RELEASE)) throw error;
      });
    } finally {
      await rm(draft, { recursive: true, force: true });
    }
  }
  return join(RELEASE, 'packages/cli/bin/hawser.cjs');
}

async function requireHistory() {
  try {
    await execa('git', ['cat-file', '-e', `${RELEASED_COMMIT}^{commit}`], { cwd: REPO });
  } catch (cause) {
    throw new Error(
      `The released commit ${RELEASED_COMMIT} is not in the git history of ${REPO}. ` +
        'If this is a shallow clone, run `git fetch --unshallow`.',
      { cause },
    );
  }
}

async function build(folder: string) {
  const archive = join(folder, 'sources.tar');
  await execa('git', ['archive', '--output', archive, RELEASED_COMMIT], { cwd: REPO });
  const run = execa({ cwd: folder });
  await run('tar', ['-xf', archive]);
  await rm(archive);
  // Its `prepare` script would check the types too, which is slow and changes nothing that runs.
  await run('npm', ['ci', '--ignore-scripts', '--prefer-offline', '--no-audit', '--no-fund']);
  await run(process.execPath, ['scripts/bundle.js']);
  await run(process.execPath, ['packages/cli/bin/hawser.cjs', '--help']);
  await run('chmod', ['755', folder]);
}
