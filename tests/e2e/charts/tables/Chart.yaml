apiVersion: v2
name: tables
description: A product team's chart, for the tests
version: 0.1.0
