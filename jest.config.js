const shared = {
  extensionsToTreatAsEsm: ['.ts'],
  transform: {
    '\\.ts$': [
      '@swc/jest',
      {
        jsc: {
          target: 'es2023',
          parser: { syntax: 'typescript', decorators: true },
          transform: { legacyDecorator: true },
        },
      },
    ],
  },
  moduleNameMapper: {
    '^@hawser/([^/]+)$': '<rootDir>/packages/$1/src/index.ts',
    '^@hawser/([^/]+)/([^/]+)$': '<rootDir>/packages/$1/src/$2/index.ts',
    '^(\\.{1,2}/.*)\\.js$': '$1',
  },
  modulePathIgnorePatterns: ['<rootDir>/packages/[^/]+/(dist|template)/'],
};

export default {
  // Jest's default leaves one core idle, which is half of a small machine.
  maxWorkers: '100%',
  projects: [
    {
      ...shared,
      displayName: 'unit',
      testMatch: ['<rootDir>/packages/*/test/**/*.test.ts', '<rootDir>/test/*.test.ts'],
    },
    { ...shared, displayName: 'lab', testMatch: ['<rootDir>/test/lab/suites/**/*.test.ts'] },
    { ...shared, displayName: 'long', testMatch: ['<rootDir>/test/lab/long/**/*.test.ts'] },
  ],
};
