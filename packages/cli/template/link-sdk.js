// A back end must use the same copy of the sdk as the `hawser` that serves it, so this links that copy into node_modules.
import { existsSync, lstatSync, mkdirSync, realpathSync, rmSync, symlinkSync } from 'node:fs';
import { createRequire } from 'node:module';
import { delimiter, dirname, join } from 'node:path';

const LINK = 'node_modules/@hawser/sdk';

function sdkOf(hawser) {
  try {
    return dirname(dirname(createRequire(realpathSync(hawser)).resolve('@hawser/sdk')));
  } catch {
    return undefined; // It is not there, or is a script that wraps the real one.
  }
}

// `hawser new-backend` leaves the link .hawser to itself.
const sdk = [...process.env.PATH.split(delimiter).map((dir) => join(dir, 'hawser')), '.hawser']
  .map(sdkOf)
  .find(Boolean);
if (!sdk) {
  console.error('There is no hawser on PATH, and the sdk comes from it. Install Hawser, or add its folder to PATH.');
  process.exit(1);
}
const isInstalled = lstatSync(LINK, { throwIfNoEntry: false })?.isDirectory();
if (!isInstalled && !(existsSync(LINK) && realpathSync(LINK) === sdk)) {
  mkdirSync(dirname(LINK), { recursive: true });
  rmSync(LINK, { force: true });
  symlinkSync(sdk, LINK);
}
