// What only some classes need of a node. A node without it serves all others, so none of this is a failure.
import { execFile } from 'node:child_process';
import { existsSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { promisify } from 'node:util';
import { type Finding, errnoOf, messageOf } from '@hawser/sdk';
import { ok, warning } from './findings.js';
import { isInstalled, searchPath } from './host.js';

/** Where the engine writes limits. In a pod with `hostPID`, these are the host's cgroups. */
const HOST_CGROUPS = '/proc/1/root/sys/fs/cgroup';
const PROGRAM_MS = 10_000;

export function checkFeatures(): Promise<Finding[]> {
  return Promise.all([checkEncryption(), checkIoLimits(HOST_CGROUPS), checkTar(searchPath())]);
}

async function checkEncryption(): Promise<Finding> {
  const check = 'encryption';
  const lead = 'Encrypted volumes cannot be used on this node';
  const missing = ['cryptsetup', 'dmsetup'].filter((program) => !isInstalled(program));
  if (missing.length > 0)
    return warning(check, [
      `${lead}: it has no ${missing.join(' or ')}.`,
      'If you need them, install cryptsetup and dmsetup.',
    ]);
  if (await hasModule('dm_crypt')) return ok(check, 'Found cryptsetup, dmsetup and dm-crypt.');
  return warning(check, [
    `${lead}: dm-crypt is not loaded, and modprobe cannot find it.`,
    'If you need them, run `modprobe dm-crypt` on the host, or use a kernel that has it.',
  ]);
}

/** The kernel loads a device mapper target when it is first used. */
async function hasModule(name: string): Promise<boolean> {
  if (existsSync(`/sys/module/${name}`)) return true;
  const options = { env: { PATH: searchPath() }, timeout: PROGRAM_MS };
  return promisify(execFile)('modprobe', ['--dry-run', name], options).then(
    () => true,
    () => false,
  );
}

/** BusyBox's tar and bsdtar lack the options that keep holes, ACLs and extended attributes. */
export async function checkTar(path: string): Promise<Finding> {
  const check = 'transfers';
  const lacking = (why: string): Finding =>
    warning(check, [
      `Filesystem volumes cannot be exported, imported or moved on this node: ${why}.`,
      'If you need that, install GNU tar.',
    ]);
  try {
    const { stdout } = await promisify(execFile)('tar', ['--version'], { env: { PATH: path }, timeout: PROGRAM_MS });
    const version = /\(GNU tar\) (\S+)/.exec(stdout)?.[1];
    return version === undefined ? lacking('its tar is not GNU tar') : ok(check, `Found GNU tar ${version}.`);
  } catch (error) {
    return lacking(errnoOf(error) === 'ENOENT' ? 'it has no tar' : '`tar --version` failed');
  }
}

export async function checkIoLimits(cgroups: string): Promise<Finding> {
  const check = 'I/O limits';
  const lacking = (why: string, remedy: string): Finding =>
    warning(check, [`They cannot be enforced on this node: ${why}.`, `If you need them, ${remedy}.`]);
  try {
    const controllers = await readFile(`${cgroups}/cgroup.controllers`, 'utf8');
    // Only the real root lacks this file.
    if (existsSync(`${cgroups}/cgroup.type`))
      return lacking("Hawser sees only a container's cgroups", 'run it with hostPID');
    if (controllers.split(/\s+/).includes('io')) return ok(check, 'Found cgroup v2, with the io controller.');
    return lacking('cgroup v2 has no io controller', 'use a kernel that has it, and do not mount blkio as cgroup v1');
  } catch (error) {
    if (errnoOf(error) === 'ENOENT') return lacking('it does not use cgroup v2', 'boot it with cgroup v2');
    return lacking(messageOf(error), 'run Hawser as root. In a pod, it must be privileged and have hostPID');
  }
}
