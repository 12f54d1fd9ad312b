<!-- The jars of a Flink mini cluster with Fluss's connector. Nothing is built from this file. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.tablekeeper</groupId>
  <artifactId>flink-jars</artifactId>
  <version>1</version>
  <properties>
    <flink>1.20.3</flink>
  </properties>
  <dependencies>
    <dependency><groupId>org.apache.flink</groupId><artifactId>flink-clients</artifactId><version>${flink}</version></dependency>
    <dependency><groupId>org.apache.flink</groupId><artifactId>flink-connector-base</artifactId><version>${flink}</version></dependency>
    <dependency><groupId>org.apache.flink</groupId><artifactId>flink-table-api-java-bridge</artifactId><version>${flink}</version></dependency>
    <dependency><groupId>org.apache.flink</groupId><artifactId>flink-table-planner-loader</artifactId><version>${flink}</version></dependency>
    <dependency><groupId>org.apache.flink</groupId><artifactId>flink-table-runtime</artifactId><version>${flink}</version></dependency>
    <dependency><groupId>org.apache.fluss</groupId><artifactId>fluss-flink-1.20</artifactId><version>0.9.1-incubating</version></dependency>
  </dependencies>
</project>
