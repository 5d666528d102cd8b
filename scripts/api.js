// Records each package's API under its `api/` folder. With `--check`, fails if a record is out of date instead, so that
// changing an API is a deliberate act. Run `npm run typecheck` first: it reads the declarations in `dist/`.
import { mkdirSync, readFileSync, readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { CompilerState, Extractor, ExtractorConfig } from '@microsoft/api-extractor';

const PACKAGES = fileURLToPath(new URL('../packages', import.meta.url));
/** The CSI client's types come from the `.proto` files, and the CSI specification documents them. */
const GENERATED = ['client.api.md'];
const check = process.argv.includes('--check');

function configsOf(folder) {
  const manifest = join(folder, 'package.json');
  const { exports } = JSON.parse(readFileSync(manifest, 'utf8'));
  // An `internal` entry is for Hawser's other packages, and promises nothing.
  const entries = Object.entries(exports).filter(([subpath, { types }]) => types && subpath !== './internal');
  mkdirSync(join(folder, 'api'), { recursive: true });
  return entries.map(([subpath, { types }]) =>
    ExtractorConfig.prepare({
      packageJsonFullPath: manifest,
      configObject: {
        projectFolder: folder,
        mainEntryPointFilePath: join(folder, types),
        newlineKind: 'lf',
        compiler: {
          overrideTsconfig: {
            compilerOptions: { module: 'nodenext', lib: ['es2023'], types: ['node'], strict: true, skipLibCheck: true },
            files: [join(folder, types)],
          },
        },
        apiReport: {
          enabled: true,
          reportFileName: basename(join(folder, subpath)),
          reportFolder: join(folder, 'api'),
          reportTempFolder: join(PACKAGES, '../node_modules/.cache/api', basename(folder)),
          // A type that an export only refers to can break its users too.
          includeForgottenExports: true,
        },
        messages: {
          extractorMessageReporting: { default: { logLevel: 'none' } },
          tsdocMessageReporting: { default: { logLevel: 'none' } },
        },
      },
    }),
  );
}

const configs = readdirSync(PACKAGES).flatMap((name) => configsOf(join(PACKAGES, name)));
const additionalEntryPoints = configs.map((config) => config.mainEntryPointFilePath);
const compilerState = CompilerState.create(configs[0], { additionalEntryPoints });
const quiet = (message) => (message.handled = true);

for (const config of configs) {
  const { apiReportChanged } = Extractor.invoke(config, { compilerState, localBuild: !check, messageCallback: quiet });
  const [kept, fresh] = [config.reportFilePath, config.reportTempFilePath];
  const undocumented = readFileSync(fresh, 'utf8').matchAll(/^\/\/ @public \(undocumented\)\n(export .*)/gm);
  const problems = (GENERATED.includes(basename(kept)) ? [] : [...undocumented]).map(
    ([, line]) => `${kept}: "${line}" needs a doc comment.`,
  );
  if (check && apiReportChanged) problems.push(`${kept} differs from ${fresh}. If that is meant, run \`npm run api\`.`);
  for (const problem of problems) console.error(problem);
  if (problems.length > 0) process.exitCode = 1;
}
