import { type Call, Refused } from '@hawser/sdk';
import { monitorAddresses } from '../cluster/maps.js';
import type { Connection } from '../native/connection.js';

// Encryption on the wire is `ms_mode` to the kernel, and `ms_client_mode` to Ceph's programs. Neither reads the other's,
// and the mounter differs from node to node. So a request in either form, wherever it is written, counts for all of them.

/** The kernel's modes that encrypt, strongest first, each with what it is to Ceph's programs. */
const ENCRYPTING = new Map([
  ['secure', 'secure'],
  ['prefer-secure', 'secure crc'],
]);

const MODE_OPTION = /^ms[_-](?<program>client[_-])?mode=(?<value>.*)$/;

/** The `ms_mode` that an option stands for. Ceph's programs take a list of modes, best first. */
function modeOf(option: string): string | undefined {
  const { program, value } = MODE_OPTION.exec(option.trim())?.groups ?? {};
  if (program === undefined || value === undefined) return value;
  const modes = value.split(/[\s,;]+/).filter(Boolean);
  if (modes[0] !== 'secure') return undefined;
  return modes.includes('crc') ? 'prefer-secure' : 'secure';
}

/** The `ms_mode` that these options ask for. Encryption wins, and otherwise the last one does. */
export function strongestMode(options: readonly string[]): string | undefined {
  const modes = options.flatMap((option) => modeOf(option) ?? []);
  return [...ENCRYPTING.keys()].find((mode) => modes.includes(mode)) ?? modes.at(-1);
}

/** The mode of an attachment with these options, given what a ceph.conf or the monitors say of all clients. */
export async function chooseMode(
  connection: Connection,
  options: readonly string[],
  call: Call,
): Promise<string | undefined> {
  const mode = strongestMode([`ms_client_mode=${connection.setting('ms_client_mode')}`, ...options]);
  // Ceph's programs fall back to the first protocol, which has no encryption, whatever their mode.
  if (mode !== 'secure' || (await monitorAddresses(connection, call)).v2.length > 0) return mode;
  throw new Refused(
    `Encryption on the wire is asked for, and no monitor of Ceph cluster ${connection.login.cluster} speaks the ` +
      'protocol that has it. Run `ceph mon enable-msgr2`.',
  );
}

export function withoutModes(options: readonly string[]): string[] {
  return options.filter((option) => !MODE_OPTION.test(option));
}

/** The mode as settings of Ceph's programs. */
export function modeSettings(mode: string | undefined): Record<string, string> {
  const value = ENCRYPTING.get(mode ?? '');
  if (value === undefined) return {};
  // Monitors are spoken to with "secure crc" by default, and a preference must not weaken a stricter setting.
  return { ms_client_mode: value, ...(mode === 'secure' && { ms_mon_client_mode: value }) };
}

/** The kernel speaks the first protocol unless `ms_mode` says otherwise, and needs the monitors' addresses to match. */
export async function forKernel(
  connection: Connection,
  given: readonly string[],
  asked: string | undefined,
  call: Call,
): Promise<{ addresses: string[]; options: string[] }> {
  const { v1, v2 } = await monitorAddresses(connection, call);
  const mode = asked ?? (v1.length > 0 ? undefined : 'prefer-crc');
  return {
    addresses: mode === undefined || mode === 'legacy' ? v1 : v2,
    options: [...withoutModes(given), ...(mode === undefined ? [] : [`ms_mode=${mode}`])],
  };
}
