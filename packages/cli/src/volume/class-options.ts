import { InvalidArgument, parseSize } from '@hawser/sdk';

const MIB = 2 ** 20;
const FS_TYPE_KEYS = ['fstype', 'csi.storage.k8s.io/fstype'];

/** Reads `--size`. Zero is refused because it means "any" in CSI, and a small bare number because a unit was forgotten. */
export function readVolumeSize(text: string): number {
  const bytes = parseSize(text);
  if (bytes === 0) throw new InvalidArgument('A volume cannot have a size of zero. Write it as 10Gi or 500M.');
  const written = text.trim();
  if (bytes >= MIB || /[a-z]$/i.test(written)) return bytes;
  throw new InvalidArgument(`A size of ${written} is that many bytes. Add a unit, as in ${written}Mi or ${written}Gi.`);
}

/** The engine lets the parameter win, since an orchestrator may add a default. Here the user chose both, so it is an error. */
export function refuseTwoFilesystems(
  fsType: string | undefined,
  parameters: Readonly<Record<string, string>> = {},
): void {
  const normalize = (text: string): string => text.trim().toLowerCase();
  for (const [key, value] of Object.entries(parameters)) {
    if (!fsType || !value || !FS_TYPE_KEYS.includes(normalize(key)) || normalize(value) === normalize(fsType)) continue;
    throw new InvalidArgument(`--fs-type ${fsType} and the parameter ${key}=${value} disagree. Remove one.`);
  }
}
